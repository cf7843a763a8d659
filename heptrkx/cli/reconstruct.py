"""Find the tracks in raw hits, and write each hit's track. The hits need no truth."""

import argparse
from typing import Any

import heptrkx
from heptrkx.cli import options
from heptrkx.system.text import some_of, table

EXAMPLE = "heptrkx reconstruct pretrained:trackml-pixel --data raw/ -o tracks.csv"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("-o", "--output", required=True, metavar="TRACKS.csv", help="what to write")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return heptrkx.reconstruct(
        arguments.run,
        arguments.data,
        arguments.output,
        checkpoint=arguments.checkpoint,
        overrides=options.overrides(arguments),
    )


def show(result: dict[str, Any]) -> str:
    rows = [(name, result[name]) for name in ("events", "hits", "tracks")]
    left_out = {
        "hits not searched": result["unsearched_hits"],
        "of those, on unknown layers": result["hits_on_unknown_layers"],
        "hits without a position": result["hits_without_position"],
        "odd events": some_of(result["odd_events"]),
    }
    rows += [row for row in left_out.items() if row[1]]
    if result["skipped"]:
        rows.append(("inputs skipped", len(result["skipped"])))
    seconds = f"{result['seconds_per_event']:.3g}, without start-up and files"
    return table([*rows, ("seconds an event", seconds), ("written to", result["path"])])
