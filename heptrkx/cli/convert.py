"""Write graph files of any supported format into one store. An interrupted job resumes."""

import argparse
from typing import Any

import heptrkx
from heptrkx.cli import options
from heptrkx.cli.inspect import counts
from heptrkx.system.text import table

EXAMPLE = "heptrkx convert 'graphs/*.npz' -o train.h5"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help="files, folders or globs")
    options.add_store_output(parser)
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return heptrkx.convert(
        arguments.data,
        arguments.output,
        arguments.config,
        options.overrides(arguments),
        workers=arguments.workers,
        overwrite=arguments.overwrite,
    )


def show(result: dict[str, Any]) -> str:
    return table(counts(result))
