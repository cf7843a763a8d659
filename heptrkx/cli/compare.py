"""Write one HTML page that sets several runs side by side."""

import argparse
from typing import Any

import heptrkx
from heptrkx.cli import options, report

EXAMPLE = "heptrkx compare runs/first runs/focal --data data/sample.h5 -o comparison"


def configure(parser: argparse.ArgumentParser) -> None:
    about = "labelled events to measure all on; default each run's validation events"
    options.add_run(parser, about, several=True)
    parser.add_argument("-o", "--output", required=True, metavar="OUT_DIR", help="where to write")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return heptrkx.compare(
        arguments.run,
        arguments.output,
        arguments.data,
        checkpoint=arguments.checkpoint,
        overrides=options.overrides(arguments),
    )


show = report.show
