"""The failures that the command line reports without a traceback."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

E = TypeVar("E", bound=Exception)


class InputError(ValueError):
    """Bad data, settings or set-up. The message names the file or key and the cause. Status 2."""


class OutOfMemory(InputError):
    """A device could not hold what the plan took to fit."""


class TrainingError(RuntimeError):
    """A run that had started cannot go on. Its checkpoints are whole. Status 1."""


class RankLost(TrainingError):
    """Another rank has died or stalled."""


class Stopped(Exception):
    """A job was asked to stop before its training loop began. Its message is the reason."""


def shared(error: E) -> E:
    """Mark an error that every rank raises, so that only one prints it."""
    error.__dict__["_shared"] = True
    return error


def is_shared(error: Exception) -> bool:
    return "_shared" in error.__dict__


def cause_of(error: OSError) -> str:
    """In words, without the number or the path. Not every library gives the system's."""
    return (
        os.strerror(error.errno)
        if error.errno and error.errno > 0
        else str(error.strerror or error)
    )


@contextmanager
def about(what: object) -> Iterator[None]:
    """Put `what`, such as a file, before the message of any InputError from this block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{what}: {error}") from None


@contextmanager
def writing_to(where: object) -> Iterator[None]:
    """Turn any OSError from this block into an InputError that names `where`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{where}: cannot write: {cause_of(error)}") from None
