"""Write a trained edge model as ONNX, which ACTS runs, or as a SavedModel."""

import argparse
from typing import Any

import heptrkx
from heptrkx.cli import options
from heptrkx.system.text import table

EXAMPLE = "heptrkx export runs/demo --format onnx -o model.onnx"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser, "events to check the export on, beside the made-up ones")
    parser.add_argument("--format", choices=("onnx", "savedmodel"), default="onnx")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="what to write")
    parser.add_argument("--overwrite", action="store_true", help="replace it if it exists")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return heptrkx.export(
        arguments.run,
        arguments.output,
        format=arguments.format,
        data=arguments.data,
        checkpoint=arguments.checkpoint,
        overwrite=arguments.overwrite,
        overrides=options.overrides(arguments),
    )


def show(result: dict[str, Any]) -> str:
    return table((name.replace("_", " "), value) for name, value in result.items())
