"""What rank 0 writes and shows as training goes: the log of metrics, checkpoints, the bar."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import tensorflow as tf

from heptrkx.errors import TrainingError
from heptrkx.runs.checkpoints import Checkpoint
from heptrkx.runs.folder import RunFolder
from heptrkx.runs.metrics_log import MetricsLog
from heptrkx.settings.sections import Config
from heptrkx.system.progress import progress
from heptrkx.tasks.edge_metrics import describe

log = logging.getLogger(__name__)

_TRACED_STEPS = range(3, 8)  # of this job, so that first calls are left out


class Recorder:
    """Does nothing without a folder, as on the other ranks.

    A failed write sets `problem` and raises nothing, so the loop can end all ranks together.
    """

    def __init__(
        self, folder: RunFolder | None, config: Config, first: int, total: int, validated: bool
    ) -> None:
        """`validated` is false where the validation at step `first` is yet to come."""
        self._folder, self._first, self._keep = folder, first, config.output.keep_checkpoints
        self._profile, self._tracing = config.runtime.profile and folder is not None, False
        self._saved_at = time.monotonic()
        self.problem: TrainingError | None = None
        self._log: MetricsLog | None = None
        self._bar = None
        if folder is not None:
            with self._writing():
                self._log = MetricsLog(folder, first, validated)
            self._bar = progress(None, "training", "step", initial=first, total=total)

    @property
    def unsaved(self) -> float:
        """Seconds since the last checkpoint."""
        return time.monotonic() - self._saved_at

    def step(self, step: int, values: Mapping[str, Any]) -> None:
        self._write(step, values)
        if self._bar is not None:
            self._bar.set_postfix_str(f"loss {values['loss']:.4g}", refresh=False)
            self._bar.update()
        if self._profile:
            self._trace(step - self._first + 1 in _TRACED_STEPS)

    def validation(self, step: int, epoch: int, metrics: Mapping[str, Any]) -> None:
        self._write(step, {"epoch": epoch, "valid": metrics})
        log.info("epoch %d, step %d: validation %s", epoch, step, describe(metrics))

    def checkpoint(self, make: Callable[[], Checkpoint], latest: bool, best: bool = False) -> None:
        if self._folder is None or self._log is None or self.problem or not (latest or best):
            return
        checkpoint = make()
        with self._writing():
            if best:
                self._folder.checkpoints.save_best(checkpoint)
            if latest:
                self._log.flush()
                self._folder.checkpoints.save(checkpoint, self._keep)
                self._saved_at = time.monotonic()

    def close(self) -> None:
        self._trace(False)
        if self._bar is not None:
            self._bar.close()
        if self._log is not None:
            with suppress(OSError, tf.errors.OpError):  # all that matters was flushed
                self._log.close()

    def _write(self, step: int, values: Mapping[str, Any]) -> None:
        if self._log is not None and not self.problem:
            with self._writing():
                self._log.write(step, values)

    def _trace(self, on: bool) -> None:
        if on and not self._tracing and self._folder:
            tf.profiler.experimental.start(str(self._folder.path / "tensorboard"))
        elif self._tracing and not on and self._folder:
            tf.profiler.experimental.stop()
            log.info("wrote a trace to %s", self._folder.path / "tensorboard/plugins/profile")
        self._tracing = on

    @contextmanager
    def _writing(self) -> Iterator[None]:
        assert self._folder is not None
        try:
            yield
        except TrainingError as error:
            self.problem = error
        except (OSError, tf.errors.OpError) as error:
            cause = error.strerror if isinstance(error, OSError) else error.message
            self.problem = TrainingError(
                f"{self._folder.path}: cannot write: {cause}. Earlier checkpoints are whole."
            )
