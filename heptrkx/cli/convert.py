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
    parser.add_argument("--memory-budget", metavar="SIZE", help="the most memory to use, as 2GB")
    parser.add_argument("--float16", action="store_true", help="store features in half the space")
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return heptrkx.convert(
        arguments.data,
        arguments.output,
        arguments.config,
        options.overrides(arguments),
        workers=arguments.workers,
        overwrite=arguments.overwrite,
        memory_budget=arguments.memory_budget,
        float16=arguments.float16,
    )


def show(result: dict[str, Any]) -> str:
    return table(counts(result))
