"""Write each event's edge scores and track ids. The events need no labels."""

import argparse
from typing import Any

import heptrkx
from heptrkx.cli import options
from heptrkx.system.text import table

EXAMPLE = "heptrkx predict runs/demo --data data/sample.h5 -o predictions"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("-o", "--output", required=True, metavar="OUT_DIR", help="where to write")
    parser.add_argument("--submission", metavar="FILE.csv", help="also write a TrackML submission")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return heptrkx.predict(
        arguments.run,
        arguments.data,
        arguments.output,
        checkpoint=arguments.checkpoint,
        submission=arguments.submission,
        overrides=options.overrides(arguments),
    )


def show(result: dict[str, Any]) -> str:
    return table(result.items())
