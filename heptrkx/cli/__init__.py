"""The command line, which parses flags, calls a public function and prints its result."""

import argparse
import functools
import inspect
from collections.abc import Sequence
from typing import Any

import heptrkx
from heptrkx.cli.commands import COMMANDS
from heptrkx.cli.flags import overrides
from heptrkx.cli.running import add_command, execute


def main(argv: Sequence[str] | None = None) -> int:
    about = "Train graph neural networks that find particle tracks."
    parser = argparse.ArgumentParser("heptrkx", None, about, f"example: {COMMANDS[0].example}")
    parser.add_argument("--version", action="version", version=f"heptrkx {heptrkx.__version__}")
    parsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in COMMANDS:
        name = command.example.split()[1]
        add_command(
            parsers.add_parser(name, help=command.about), command, functools.partial(_call, name)
        )
    return execute(parser.parse_args(argv))


def _call(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    """A flag that was not given leaves its parameter at the function's default."""
    function, given = getattr(heptrkx, name.replace("-", "_")), vars(arguments)
    given = given | {"overrides": overrides(arguments)}
    parameters = inspect.signature(function).parameters
    return function(**{key: given[key] for key in parameters if given.get(key) is not None})
