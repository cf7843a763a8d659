"""Show the counts, sizes and ranges of graphs or raw hits, and whether they look right."""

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
    return "\n\n".join(_of_graphs(result) if "graphs" in result else _of_hits(result))


def _of_hits(result: dict[str, Any]) -> list[str]:
    rows = [(name, result[name]) for name in ("format", "events", "hits")]
    if left_out := result["hits_without_position"]:
        rows.append(("left out", f"{left_out:,} more, which have no position"))
    if result["particles"] is None:
        rows.append(("particles", "no truth"))
    else:
        seen = f"{result['particles']:,}, of which {result['particles_with_hits']:,} have hits"
        rows += [("particles", seen), ("noise hits", result["noise_hits"])]
    volumes = ", ".join(map(str, result["volumes"]))
    rows.append(("layers", f"{result['layers']:,}, in volume(s) {volumes}" if volumes else "none"))
    rows += [*_positions(result), *(("skipped", problem) for problem in result["skipped"])]
    return [table(rows), _histogram("hits an event", result["hits_per_event"])]


def _of_graphs(result: dict[str, Any]) -> list[str]:
    rows = [*counts(result), ("coordinates", result["coordinates"] or "none"), *_positions(result)]
    if result["inward_share"] is not None:
        rows.append(("inward edges", f"{result['inward_share']:.1%}"))
    if cut := result["truth_pt_cut"]:
        rows.append(("truth pT cut", f"{cut:.3g} GeV: results on these graphs depend on truth"))
    rows += [("columns", ", ".join(result["columns"]) or "none")]
    share = result["dropped_edge_share"]
    rows += [("over the limits", f"{result['dropped']:,} graphs, with {share:.1%} of the edges")]
    ranges = [
        (f"{kind} feature {at}", f"{_range(each)} ({each['is']})" if "is" in each else _range(each))
        for kind in ("node", "edge")
        for at, each in enumerate(result[f"{kind}_features"])
    ]
    more = f"; --json has all {len(ranges)}" if len(ranges) > _SHOWN_FEATURES else ""
    title = f"ranges in {result['ranges_from_graphs']:,} graphs{more}"
    return [
        table(rows),
        *(
            _histogram(f"{kind} a graph", result[f"{kind}_per_graph"])
            for kind in ("nodes", "edges")
        ),
        f"{title}\n{table(ranges[:_SHOWN_FEATURES])}",
    ]


def _positions(result: dict[str, Any]) -> list[tuple[str, str]]:
    units = {"r": "mm", "phi": "radians", "z": "mm"}
    rows = [(name, f"{_range(own)} {units[name]}") for name, own in result["ranges"].items()]
    if problem := result["coordinates_problem"]:
        return [*rows, ("check", problem)]
    return [*rows, ("check", "the coordinates look right")] if rows else []


def _range(ends: dict[str, Any]) -> str:
    return f"{number(ends['min'])} to {number(ends['max'])}"


def _histogram(title: str, spread: dict[str, Any]) -> str:
    bins = spread["histogram"]
    tallest = max(each["graphs"] for each in bins)
    lines = [f"{title}: " + ", ".join(f"{k} {v:,}" for k, v in spread.items() if k != "histogram")]
    for each in bins:
        bar = "#" * -(-_BAR * each["graphs"] // tallest)
        lines.append(f"{each['from']:>11,} to {each['to']:<11,} {each['graphs']:>7,} {bar}")
    return "\n".join(lines)
