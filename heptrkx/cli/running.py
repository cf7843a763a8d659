"""What all commands share: their common flags, the log, JSON output and exit statuses."""

import argparse
import contextlib
import json
import logging
import os
import sys
import time
from typing import Any

from tqdm import tqdm

from heptrkx.errors import InputError, TrainingError, is_shared
from heptrkx.system.launch import Launch, detect
from heptrkx.system.repeats import SaidOnce

_LEVELS = ("DEBUG", "INFO", "WARN", "WARNING", "ERROR", "FATAL")
_FIRST_WORD = 3  # seconds that other ranks leave rank 0 to report an error before they exit


def add_command(parser: argparse.ArgumentParser, command: Any) -> None:
    """`command` has a docstring, EXAMPLE, configure(parser), run(arguments) and show(result)."""
    parser.description, parser.epilog = command.__doc__, f"example:\n  {command.EXAMPLE}"
    parser.formatter_class, parser.allow_abbrev = argparse.RawDescriptionHelpFormatter, False
    command.configure(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object on stdout")
    parser.add_argument(
        "-v",
        "--verbose",
        type=str.upper,
        choices=_LEVELS,
        default="INFO",
        metavar="LEVEL",
        help="how much to log: DEBUG, INFO (default), WARN, ERROR or FATAL",
    )
    parser.set_defaults(command=command)


def execute(arguments: argparse.Namespace) -> int:
    command = arguments.command
    try:
        detect()
    except InputError as error:
        _report(error, Launch())
        return 2
    try:
        _start_log(arguments.verbose)
        with contextlib.redirect_stdout(sys.stderr):  # whatever a user's module prints
            result = command.run(arguments)
    except (InputError, TrainingError) as error:
        _report(error, detect())
        return 2 if isinstance(error, InputError) else 1
    except MemoryError as error:
        _report(TrainingError(f"this machine ran out of memory. {error}".strip()), detect())
        return 1
    except KeyboardInterrupt:
        print("heptrkx: interrupted", file=sys.stderr)
        return 130
    launch = detect()  # an elastic worker's rank may have changed
    if launch.rank == 0 or launch.launcher == "TF_CONFIG":
        try:
            print(json.dumps(result) if arguments.json else command.show(result), flush=True)
        except BrokenPipeError:  # as after `| head`; Python would fail to flush again at its exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return getattr(command, "status", lambda _: 0)(result)


def _report(error: Exception, launch: Launch) -> None:
    """One message for a whole job. A launcher ends all ranks as soon as one fails."""
    where = ""
    if launch.rank and launch.launcher != "TF_CONFIG":
        time.sleep(_FIRST_WORD)
        if is_shared(error):
            return
        where = f" on rank {launch.rank}"
    print(f"heptrkx: error{where}: {error}", file=sys.stderr, flush=True)


class _Handler(logging.Handler):
    """Writes around the progress bar. Rank 0 speaks for all, unless a record is `every_rank`."""

    def emit(self, record: logging.LogRecord) -> None:
        if detect().rank == 0 or getattr(record, "every_rank", False):
            kind = "warning: " if record.levelno == logging.WARNING else ""
            with contextlib.suppress(OSError):  # the launcher has gone, or its disk is full
                tqdm.write(f"heptrkx: {kind}{self.format(record)}\n", sys.stderr, end="")


def _start_log(level: str) -> None:
    logger, handler = logging.getLogger("heptrkx"), _Handler()
    handler.addFilter(SaidOnce())
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(level)
