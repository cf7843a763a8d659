"""Write one HTML page of a run's plots, with each plot also as a file."""

import argparse
from typing import Any

import heptrkx
from heptrkx.cli import options

EXAMPLE = "heptrkx report runs/demo --data data/sample.h5"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser, "labelled events to measure on; default the run's validation events")
    parser.add_argument("-o", "--output", metavar="OUT_DIR", help="default RUN_DIR/report")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return heptrkx.report(
        arguments.run,
        arguments.data,
        output=arguments.output,
        checkpoint=arguments.checkpoint,
        overrides=options.overrides(arguments),
    )


def show(result: dict[str, Any]) -> str:
    return f"wrote {result['page']}, and {len(result['plots'])} plots beside it as PDF, PNG and CSV"
