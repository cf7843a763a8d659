"""Simulate collisions, as graphs in a store or as raw CSV files."""

import argparse
from typing import Any

import heptrkx
from heptrkx.cli import options
from heptrkx.cli.inspect import counts
from heptrkx.system.text import table

EXAMPLE = "heptrkx simulate -o events.h5 --events 100 --particles 1000"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_store_output(parser, workers=False)
    parser.add_argument("--events", type=int, required=True, metavar="N", help="how many")
    parser.add_argument("--particles", type=int, metavar="P", help="typical count; default 500")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="default 0")
    parser.add_argument(
        "--spread", type=float, help="of the logarithm of the particle count; default 0.25"
    )
    parser.add_argument("--raw", action="store_true", help="hits: a folder of events, or one .csv")
    parser.add_argument(
        "--generator",
        choices=("builtin", "acts", "telescope"),
        help="the others need --raw, and acts pyacts",
    )
    parser.add_argument(
        "--particles-from", nargs="+", metavar="RAW", help="for acts: tables of particles"
    )
    options.add_set(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return heptrkx.simulate(
        arguments.output,
        arguments.events,
        arguments.particles,
        arguments.seed,
        spread=arguments.spread,
        raw=arguments.raw,
        overwrite=arguments.overwrite,
        generator=arguments.generator,
        particles_from=arguments.particles_from,
        overrides=options.overrides(arguments),
    )


def show(result: dict[str, Any]) -> str:
    return table(counts(result) if "graphs" in result else result.items())
