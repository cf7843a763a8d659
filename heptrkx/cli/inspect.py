"""Show the counts, sizes and feature ranges of data, and what a size limit would drop."""

import argparse
from typing import Any

import heptrkx
from heptrkx.cli import options
from heptrkx.system.text import number, table

EXAMPLE = "heptrkx inspect data/sample.h5 --max-edges 1500"


_BAR = 40
_SHOWN_FEATURES = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help="files, folders or globs")
    options.add_limits(parser)
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return heptrkx.inspect(arguments.data, arguments.config, options.overrides(arguments))


def counts(result: dict[str, Any]) -> list[tuple[str, Any]]:
    true = "no labels"
    if result["true_fraction"] is not None:
        true = f"{result['true_edges']:,} ({result['true_fraction']:.1%})"
    rows = [*((name, result[name]) for name in ("graphs", "nodes", "edges")), ("true edges", true)]
    return rows + [("skipped", problem) for problem in result["skipped"]]


def show(result: dict[str, Any]) -> str:
    rows = counts(result)
    rows += [("coordinates", result["coordinates"] or "none")]
    rows += [("columns", ", ".join(result["columns"]) or "none")]
    share = result["dropped_edge_share"]
    rows += [("over the limits", f"{result['dropped']:,} graphs, with {share:.1%} of the edges")]
    sections = [table(rows)]
    for kind in ("nodes", "edges"):
        spread = dict(result[f"{kind}_per_graph"])
        bins = spread.pop("histogram")
        tallest = max(each["graphs"] for each in bins)
        lines = [f"{kind} a graph: " + ", ".join(f"{k} {v:,}" for k, v in spread.items())]
        for each in bins:
            bar = "#" * -(-_BAR * each["graphs"] // tallest)
            lines.append(f"{each['from']:>11,} to {each['to']:<11,} {each['graphs']:>7,} {bar}")
        sections.append("\n".join(lines))
    ranges = [
        (f"{kind} feature {at}", f"{number(each['min'])} to {number(each['max'])}")
        for kind in ("node", "edge")
        for at, each in enumerate(result[f"{kind}_features"])
    ]
    more = f"; --json has all {len(ranges)}" if len(ranges) > _SHOWN_FEATURES else ""
    title = f"ranges in {result['ranges_from_graphs']:,} graphs{more}"
    return "\n\n".join([*sections, f"{title}\n{table(ranges[:_SHOWN_FEATURES])}"])
