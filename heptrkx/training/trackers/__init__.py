"""Experiment trackers: the values of `output.trackers`. A new one is a module and an entry here."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from heptrkx.errors import InputError

# Each is also the name of its library and of our extra.
TRACKERS = {
    "mlflow": "heptrkx.training.trackers.mlflow_tracker:MlflowTracker",
    "wandb": "heptrkx.training.trackers.wandb_tracker:WandbTracker",
}

Point = tuple[int, Mapping[str, float]]  # a step, and figures of it


class TrackedRun(NamedTuple):
    name: str
    settings: Mapping[str, Any]  # by dotted key
    id: str | None  # the tracker's, if an earlier job has begun it
    step: int  # that this job starts after


class Tracker(Protocol):
    """One thread makes all calls."""

    id: str
    last_step: int  # that the tracker had when this job began

    def __init__(self, run: TrackedRun) -> None: ...

    def send(self, points: Sequence[Point]) -> None: ...

    def end(self, finished: bool, failed: bool) -> None: ...


def check_installed(names: Sequence[str]) -> None:
    for name in names:
        if not importlib.util.find_spec(name):
            raise InputError(
                f"output.trackers has {name}, which is not installed: pip install '.[{name}]' in "
                "the checkout"
            )
