"""Reasons to stop before the end: patience, the time limit, a signal, a file or the launcher."""

from collections.abc import Mapping
from typing import Any

from heptrkx.distributed.backend import Backend
from heptrkx.system.stop_requests import stop_reason
from heptrkx.training.callbacks.callback import Callback
from heptrkx.training.state import State

REGROUP = "a change of hosts"  # after which an elastic job goes on


class EarlyStopping(Callback):
    """Ends the run after `patience` validations, `period` steps apart, without a lower loss."""

    def __init__(self, state: State, patience: int, period: int) -> None:
        self._state, self._patience, self._period = state, patience, period

    def on_validation(self, metrics: Mapping[str, Any]) -> None:
        state, best = self._state, self._state.progress.best
        if best and state.step - best["step"] >= self._patience * self._period:
            state.progress = state.progress._replace(out_of_patience=self._patience)


class StopRequests(Callback):
    """One rank's view. The loop shares it with the gradients, so all stop at the same step."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def stop_reason(self) -> str | None:
        return stop_reason() or (REGROUP if self._backend.hosts_changed else None)
