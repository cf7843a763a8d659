"""What rank 0 shows and writes as training goes: the console, metrics.jsonl and TensorBoard."""

import logging
import os
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import tensorflow as tf

from heptrkx.planning.schedule import Schedule
from heptrkx.runs.folder import RunFolder
from heptrkx.runs.metrics_log import MetricsLog, figures_of, scalars
from heptrkx.system.progress import progress
from heptrkx.training.callbacks.callback import Callback
from heptrkx.training.callbacks.writing import WritingCallback
from heptrkx.training.state import State

log = logging.getLogger(__name__)

_EVENT_SECONDS = 1.0
_TRACED_STEPS = range(3, 8)  # of this job, so that first calls are left out


class Console(Callback):
    """The progress bar, and a line with the `shown` metrics of each validation."""

    def __init__(self, state: State, schedule: Schedule, shown: Sequence[str]) -> None:
        self._state, self._schedule, self._shown = state, schedule, shown
        self._bar: Any = None

    def on_start(self) -> None:
        state = self._state
        self._bar = progress(None, "training", "step", initial=state.step, total=state.total_steps)

    def on_figures(self, step: int, values: Mapping[str, float]) -> None:
        self._bar.set_postfix_str(f"loss {values['loss']:.4g}", refresh=False)
        self._bar.update()

    def on_validation(self, metrics: Mapping[str, Any]) -> None:
        step, figures = self._state.step, figures_of(metrics, self._shown)
        log.info("epoch %d, step %d: validation %s", self._schedule.epoch_of(step), step, figures)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class MetricsFiles(WritingCallback):
    """metrics.jsonl, the same figures as TensorBoard events, and when each step ended."""

    def __init__(self, state: State, folder: RunFolder, schedule: Schedule) -> None:
        super().__init__(state, folder)
        self._schedule = schedule
        self._files: list[Any] = []
        self._unwritten: list[tuple[int, float, Mapping[str, Any]]] = []  # as TensorBoard events

    def on_start(self) -> None:
        self._attempt(self._open)

    def on_figures(self, step: int, values: Mapping[str, float]) -> None:
        self._attempt(lambda: self._write(step, values))

    def on_validation(self, metrics: Mapping[str, Any]) -> None:
        epoch = self._schedule.epoch_of(self._state.step)
        self._attempt(lambda: self._write(self._state.step, {"epoch": epoch, "valid": metrics}))

    def before_checkpoint(self) -> None:
        self._attempt(self._write_events)
        for file in self._files:
            self._attempt(file.flush)

    def close(self) -> None:
        with suppress(OSError, tf.errors.OpError):
            self._write_events()
        for file in self._files:
            with suppress(OSError, tf.errors.OpError):  # all that matters was flushed
                file.close()

    def _open(self) -> None:
        step, validated = self._state.step, not self._state.progress.validation_due
        self._lines = MetricsLog(self._folder.metrics, step, validated)
        self._files.append(self._lines)
        self._times = MetricsLog(self._folder.times, step, validated)
        self._files.append(self._times)
        self._origin = time.time() - self._times.last.get("seconds", 0)
        self._folder.tensorboard.mkdir(exist_ok=True)
        name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{os.getpid()}"
        self._events = tf.io.TFRecordWriter(str(self._folder.tensorboard / name))
        self._files.append(self._events)
        self._event(0, time.time(), file_version="brain.Event:2")
        # TensorBoard forgets what earlier jobs logged from this step on.
        self._event(step + 1, time.time(), session_log={"status": "START"})

    def _write(self, step: int, values: Mapping[str, Any]) -> None:
        self._lines.write(step, values)
        self._unwritten.append((step, time.time(), values))
        if time.time() - self._unwritten[0][1] > _EVENT_SECONDS:
            self._write_events()

    def _write_events(self) -> None:
        """Several at a time, since the first after a step takes far longer than the others."""
        unwritten, self._unwritten = self._unwritten, []
        for step, when, values in unwritten:
            figures = [{"tag": tag, "simple_value": value} for tag, value in scalars(values)]
            self._event(step, when, summary={"value": figures})
            if "valid" not in values:
                self._times.write(step, {"seconds": round(when - self._origin, 3)})

    def _event(self, step: int, when: float, **content: Any) -> None:
        event = tf.compat.v1.Event(wall_time=when, step=step, **content)
        self._events.write(event.SerializeToString())


class Profiler(Callback):
    """A TensorBoard trace of a few steps."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._steps, self._tracing = folder.tensorboard, 0, False

    def on_step(self) -> None:
        self._steps += 1
        if self._steps == _TRACED_STEPS.start:
            tf.profiler.experimental.start(str(self._folder))
            self._tracing = True
        elif self._steps == _TRACED_STEPS.stop:
            self.close()

    def close(self) -> None:
        if self._tracing:
            self._tracing = False
            tf.profiler.experimental.stop()
            log.info("wrote a trace to %s", self._folder / "plugins/profile")
