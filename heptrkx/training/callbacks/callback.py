"""The moments of a job at which a callback is called."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[..., None])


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


def _for_each(method: _Method) -> _Method:
    def call(self: "Callbacks", *arguments: Any) -> None:
        for callback in self.each:
            getattr(callback, method.__name__)(*arguments)

    return cast(_Method, call)


class Callbacks(Callback):
    """Several, called in order. Those that validate or save tell the others through it."""

    def __init__(self) -> None:
        self.each: list[Callback] = []

    on_start = _for_each(Callback.on_start)
    on_step = _for_each(Callback.on_step)
    on_figures = _for_each(Callback.on_figures)
    before_validation = _for_each(Callback.before_validation)
    on_validation = _for_each(Callback.on_validation)
    before_checkpoint = _for_each(Callback.before_checkpoint)
    on_rank_lost = _for_each(Callback.on_rank_lost)
    close = _for_each(Callback.close)

    def stop_reason(self) -> str | None:
        return next(filter(None, (callback.stop_reason() for callback in self.each)), None)
