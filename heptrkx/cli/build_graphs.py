"""Build graphs from raw hits. An interrupted job resumes."""

import argparse
from typing import Any

import heptrkx
from heptrkx.cli import options
from heptrkx.cli.inspect import counts
from heptrkx.system.text import number, table

EXAMPLE = "heptrkx build-graphs raw/ -o train.h5 --set build.pt_min=1"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("raw", nargs="+", metavar="RAW", help="files, folders or globs of hits")
    options.add_store_output(parser)
    parser.add_argument("--model", metavar="MODEL", help="build them as this trained run does")
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return heptrkx.build_graphs(
        arguments.raw if arguments.raw[1:] else arguments.raw[0],
        arguments.output,
        arguments.config,
        options.overrides(arguments),
        workers=arguments.workers,
        overwrite=arguments.overwrite,
        model=arguments.model,
    )


def show(result: dict[str, Any]) -> str:
    cut = result["truth_pt_cut"]
    field = f" in {result['field_tesla']:g} T" if "field_tesla" in result else ""
    rows = [
        *counts(result),
        ("hits kept", f"{result['kept_hits']:,} of {result['raw_hits']:,}"),
        ("truth pT cut", f"{cut:g} GeV: all figures here depend on truth" if cut else "none"),
        ("cuts aim at", f"pT above {result['aims_at_pt']:.2f} GeV{field}"),
        ("purity", result["purity"]),
    ]
    if "efficiency" not in result:  # `evaluate` gives it, of tracks and for each stage
        return table(rows)
    rows.append(("efficiency", result["efficiency"]))
    if left_out := result["left_out_share"]:
        rows.insert(-1, ("on other layers", f"{left_out:.1%} of true segments, not counted below"))
    for each in result["efficiency_by_pt"]:
        figure = f"{number(each['efficiency'])} of {each['segments']:,} segments"
        rows.append((f"  pT from {each['pt_from']:g}", figure))
    return table(rows)
