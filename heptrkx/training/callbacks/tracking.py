"""Sending a run's figures to a tracker, from a thread, so that it can never hold training up."""

import itertools
import logging
import pkgutil
import queue
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from heptrkx.runs.folder import RunFolder
from heptrkx.runs.metrics_log import read_metrics, scalars
from heptrkx.settings.loading import flatten
from heptrkx.settings.sections import Config
from heptrkx.system.atomic import write_text
from heptrkx.training.callbacks.callback import Callback
from heptrkx.training.state import State
from heptrkx.training.trackers import TRACKERS, Point, TrackedRun, Tracker

log = logging.getLogger(__name__)

_MOST_WAITING, _AT_ONCE = 100_000, 200  # points
_LAST_WAIT = 60  # seconds, at the end of a job


class Tracking(Callback):
    """Comes after MetricsFiles, whose earlier lines it sends if the tracker lacks them."""

    def __init__(self, kind: str, state: State, folder: RunFolder, config: Config) -> None:
        self._kind, self._state, self._folder, self._config = kind, state, folder, config
        self._id_file = folder.path / f"{kind}.id"
        self._waiting: queue.SimpleQueue[Point | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._has_failed = False

    def on_start(self) -> None:
        step, has_validated = self._state.step, not self._state.progress.validation_due
        self._thread = threading.Thread(
            target=self._track, args=(step, has_validated), name=self._kind, daemon=True
        )
        self._thread.start()

    def on_figures(self, step: int, values: Mapping[str, float]) -> None:
        self._put(step, values)

    def on_validation(self, metrics: Mapping[str, Any]) -> None:
        self._put(self._state.step, {"valid": metrics})

    def close(self) -> None:
        if self._thread:
            self._waiting.put(None)
            self._thread.join(_LAST_WAIT)
            if self._thread.is_alive():
                self._give_up(f"no answer in {_LAST_WAIT} s")

    def _put(self, step: int, values: Mapping[str, Any]) -> None:
        if self._waiting.qsize() > _MOST_WAITING:
            self._give_up("it does not keep up")
        if not self._has_failed:
            self._waiting.put((step, dict(scalars(values))))

    def _track(self, first_step: int, has_validated: bool) -> None:
        try:
            tracker = self._begun(first_step)
            known = tracker.last_step
            lines = itertools.takewhile(
                lambda line: (line["step"], "valid" in line) <= (first_step, has_validated),
                read_metrics(self._folder.metrics) if known < first_step else (),
            )
            missed = ((x["step"], dict(scalars(x))) for x in lines if x["step"] > known)
            while earlier := list(itertools.islice(missed, _AT_ONCE)):
                tracker.send(earlier)
            for points in self._as_they_come():
                # After a kill, steps that it has already are computed again.
                if new := [x for x in points if x[0] > known or x[0] == first_step]:
                    tracker.send(new)
            state = self._state
            tracker.end(state.finished, failed=not (state.finished or state.stopping))
        except Exception as error:  # a library that talks to a server may raise anything
            self._give_up(f"{type(error).__name__}: {error}".partition("\n")[0])

    def _begun(self, step: int) -> Tracker:
        known = self._id_file.read_text().strip() if self._id_file.exists() else None
        settings, folder = flatten(self._config.model_dump()), self._folder
        run = TrackedRun(folder.path.absolute().name, settings, known, step)
        tracker: Tracker = pkgutil.resolve_name(TRACKERS[self._kind])(run)
        write_text(self._id_file, f"{tracker.id}\n")
        log.info("%s %s the run %s", self._kind, "continues" if known else "tracks", tracker.id)
        return tracker

    def _as_they_come(self) -> Iterator[list[Point]]:
        points: list[Point] = []
        while (point := self._waiting.get()) is not None:
            points.append(point)
            if self._waiting.empty() or len(points) == _AT_ONCE:
                yield points
                points = []
        yield points

    def _give_up(self, cause: str) -> None:
        if not self._has_failed:
            self._has_failed = True
            log.warning(
                "%s gets no more figures from this job (%s). Training is not affected, and "
                "metrics.jsonl has them all.",
                *(self._kind, cause),
            )
