"""Reasons to stop before the end: patience, the time limit, a signal, a file or the launcher."""

import signal
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psutil

from heptrkx.distributed.backend import Backend
from heptrkx.runs.folder import RunFolder
from heptrkx.training.callbacks.callback import Callback
from heptrkx.training.state import State

REGROUP = "a change of hosts"  # after which an elastic job goes on
_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
_HOROVODS_MPIRUN = "mpirun --allow-run-as-root --tag-output "
_FILE_INTERVAL = 0.5  # seconds between looks, to spare a shared file system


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

    def __init__(self, deadline: float | None, folder: RunFolder | None, backend: Backend) -> None:
        self._deadline, self._folder, self._backend = deadline, folder, backend
        self._reason: str | None = None
        self._looked = 0.0
        self._launcher = _horovodrun()
        self._replaced: dict[int, Any] = {}

    def on_start(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._replaced = {number: signal.signal(number, self._note) for number in _SIGNALS}

    def close(self) -> None:
        for number, handler in self._replaced.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def stop_reason(self) -> str | None:
        now = time.monotonic()
        if self._reason is None and self._deadline is not None and now >= self._deadline:
            self._reason = "train.time_limit"
        if self._reason is None and now - self._looked > _FILE_INTERVAL:
            self._looked = now
            if self._folder and self._folder.has_stop_file():
                self._reason = "the stop file"
            elif self._launcher and _horovodrun() != self._launcher:
                self._reason = "the end of horovodrun"
        return self._reason or (REGROUP if self._backend.hosts_changed else None)

    def _note(self, number: int, _: object) -> None:
        name = signal.Signals(number).name
        if self._reason == name == "SIGINT":
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self._reason = name


def _horovodrun() -> int | None:
    """The process id of a horovodrun that started this rank through mpirun.

    It has turned into a shell by now, which a signal ends without passing it on.
    """
    with suppress(psutil.Error):
        for parent in psutil.Process().parents():
            line = parent.cmdline()
            if line[:2] == ["/bin/sh", "-c"] and line[-1].startswith(_HOROVODS_MPIRUN):
                return parent.pid
    return None
