"""The moments of a job at which a callback is called."""

from collections.abc import Mapping
from typing import Any


class Callback:
    """Each method does nothing, until a subclass gives it something to do."""

    def on_start(self) -> None:
        """Before this job's first step."""

    def on_step(self) -> None:
        """After the weights have changed."""

    def on_figures(self, step: int, values: Mapping[str, float]) -> None:
        """With a step's `loss` and other figures. They may come one step late."""

    def before_validation(self) -> None:
        """Before a validation, which can take long."""

    def on_validation(self, metrics: Mapping[str, Any]) -> None:
        """After the state's progress has taken in these metrics."""

    def before_checkpoint(self) -> None:
        """A checkpoint must never be ahead of what else is on disk."""

    def on_rank_lost(self) -> None:
        """The weights change only after an exchange has succeeded, so they are still sound."""

    def stop_reason(self) -> str | None:
        """Asked in each step. If any rank has one, all stop after that step."""
        return None

    def close(self) -> None:
        """However the job has ended."""


class Callbacks(Callback):
    """Several, called in order. Those that validate or save tell the others through it."""

    def __init__(self) -> None:
        self.each: list[Callback] = []

    def on_start(self) -> None:
        for callback in self.each:
            callback.on_start()

    def on_step(self) -> None:
        for callback in self.each:
            callback.on_step()

    def on_figures(self, step: int, values: Mapping[str, float]) -> None:
        for callback in self.each:
            callback.on_figures(step, values)

    def before_validation(self) -> None:
        for callback in self.each:
            callback.before_validation()

    def on_validation(self, metrics: Mapping[str, Any]) -> None:
        for callback in self.each:
            callback.on_validation(metrics)

    def before_checkpoint(self) -> None:
        for callback in self.each:
            callback.before_checkpoint()

    def on_rank_lost(self) -> None:
        for callback in self.each:
            callback.on_rank_lost()

    def stop_reason(self) -> str | None:
        return next(filter(None, (callback.stop_reason() for callback in self.each)), None)

    def close(self) -> None:
        for callback in self.each:
            callback.close()
