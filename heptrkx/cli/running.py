"""What all commands share: their common flags, the log, JSON output and exit statuses."""

import argparse
import atexit
import contextlib
import json
import logging
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tqdm import tqdm

from heptrkx.cli import results
from heptrkx.cli.flags import Flag, flag, switch
from heptrkx.errors import InputError, TrainingError, is_shared
from heptrkx.system.launch import Launch, detect
from heptrkx.system.repeats import SaidOnce
from heptrkx.system.stop_requests import ignore_warnings

_LEVELS = ("DEBUG", "INFO", "WARN", "WARNING", "ERROR", "FATAL")
_FIRST_WORD = 3  # seconds that other ranks leave rank 0 to report an error before they exit


class Command(NamedTuple):
    about: str
    example: str  # whose second word is its name
    flags: Sequence[Flag]
    show: Callable[[dict[str, Any]], str] = results.plainly


def add_command(
    parser: argparse.ArgumentParser, command: Command, call: Callable[..., Any]
) -> None:
    """`call` takes the parsed arguments, and returns the result to show."""
    parser.description, parser.epilog = command.about, f"example:\n  {command.example}"
    parser.formatter_class, parser.allow_abbrev = argparse.RawDescriptionHelpFormatter, False
    levels = "how much to log: DEBUG, INFO (default), WARN, ERROR or FATAL"
    verbose = flag("-v --verbose", "LEVEL", levels, type=str.upper, choices=_LEVELS, default="INFO")
    for names, options in (*command.flags, switch("--json", "print one JSON object"), verbose):
        parser.add_argument(*names, **options)
    parser.set_defaults(command=command, call=call)


def execute(arguments: argparse.Namespace) -> int:
    command = arguments.command
    if command.show is results.training:  # a signal to stop must not kill a job that is ending
        atexit.register(ignore_warnings)
    try:
        detect()
    except InputError as error:
        _report(error, Launch())
        return 2
    try:
        _start_log(arguments.verbose)
        with contextlib.redirect_stdout(sys.stderr):  # whatever a user's module prints
            result = arguments.call(arguments)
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
    return 0 if result.get("can_train", True) else 1  # as `doctor` finds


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
