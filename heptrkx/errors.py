"""The failures that the command line reports without a traceback."""

from typing import TypeVar

E = TypeVar("E", bound=Exception)


class InputError(ValueError):
    """Bad data, settings or set-up. The message names the file or key and the cause. Status 2."""


class TrainingError(RuntimeError):
    """A run that had started cannot go on. Its checkpoints are whole. Status 1."""


class RankLost(TrainingError):
    """Another rank has died or stalled."""


def shared(error: E) -> E:
    """Mark an error that every rank raises, so that only one prints it."""
    error.__dict__["_shared"] = True
    return error


def is_shared(error: Exception) -> bool:
    return "_shared" in error.__dict__
