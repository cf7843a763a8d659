"""Measure a trained model on labelled events."""

import argparse
from typing import Any

import heptrkx
from heptrkx.cli import options
from heptrkx.reporting.headline import headline
from heptrkx.system.text import table

EXAMPLE = "heptrkx evaluate runs/demo --data data/sample.h5"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return heptrkx.evaluate(
        arguments.run,
        arguments.data,
        checkpoint=arguments.checkpoint,
        overrides=options.overrides(arguments),
    )


def show(metrics: dict[str, Any]) -> str:
    return table(headline(metrics))
