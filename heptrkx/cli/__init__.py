"""The command line. A module for each command parses, calls the library and prints."""

import argparse
from collections.abc import Sequence
from importlib import import_module

from heptrkx.cli.running import add_command, execute
from heptrkx.version import __version__

COMMANDS = (
    "train",
    "plan",
    "inspect",
    "convert",
    "simulate",
    "build-graphs",
    "reconstruct",
    "evaluate",
    "predict",
    "report",
    "compare",
    "export",
    "doctor",
    "install-horovod",
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="heptrkx",
        description="Train graph neural networks that find particle tracks.",
        epilog="example: heptrkx train configs/gnn.yaml",
    )
    parser.add_argument("--version", action="version", version=f"heptrkx {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"heptrkx.cli.{name.replace('-', '_')}")
        add_command(commands.add_parser(name, help=module.__doc__), module)
    return execute(parser.parse_args(argv))
