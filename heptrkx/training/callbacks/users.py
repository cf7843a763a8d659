"""Calling the user's own callbacks, on rank 0."""

import copy
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from heptrkx import callback as public
from heptrkx.errors import InputError, TrainingError
from heptrkx.system.user_code import import_checked, users_errors
from heptrkx.training.callbacks.callback import Callback
from heptrkx.training.state import State

log = logging.getLogger(__name__)


def users_callbacks(names: Sequence[str], given: Sequence[Any]) -> list[public.Callback]:
    """Those that `train.callbacks` names, and then those that were given in Python."""

    def is_callback(found: Any) -> bool:
        return isinstance(found, type) and issubclass(found, public.Callback)

    made = []
    for name in names:
        with users_errors("train.callbacks", name):
            made.append(import_checked(name, is_callback, "a subclass of heptrkx.Callback")())
    for each in given:
        if not isinstance(each, public.Callback):
            raise InputError(f"callbacks has {each!r}, which is not a heptrkx.Callback object")
    return [*made, *given]


class UsersCallbacks(Callback):
    """A failure becomes the state's problem, so that the loop ends all ranks together."""

    def __init__(self, state: State, callbacks: Sequence[public.Callback]) -> None:
        self._state, self._callbacks = state, callbacks

    def on_figures(self, step: int, values: Mapping[str, float]) -> None:
        self._call("on_step", step, values["loss"])

    def on_validation(self, metrics: Mapping[str, Any]) -> None:
        self._call("on_validation", self._state.step, metrics)

    def _call(self, method: str, step: int, value: Any) -> None:
        for callback in () if self._state.problem else self._callbacks:
            try:
                getattr(callback, method)(step, copy.deepcopy(value))
            except Exception as error:  # the user's code may raise anything
                where = f"{type(callback).__name__}.{method}"
                log.exception("%s has failed:", where)
                self._state.problem = TrainingError(
                    f"step {step}: {where} raised {type(error).__name__}: {error}. The same "
                    "command resumes from the last checkpoint."
                )
                return
