"""Where a job's time went."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from heptrkx.training.exchange import Status

PHASES = ("loading", "compute", "communication", "waiting")


@dataclass
class Timing:
    """One rank's seconds. The four phases cover the steps in which no rank compiled."""

    phases: dict[str, float] = field(default_factory=lambda: dict.fromkeys(PHASES, 0.0))
    edges: int = 0  # of those steps, over all ranks
    compiling: float = 0.0
    validation: float = 0.0
    _clock: float = 0.0  # when the last exchange ended
    _has_traced: bool = False

    def start(self) -> None:
        self._clock = time.perf_counter()

    def elapsed(self) -> float:
        """In this step so far."""
        return time.perf_counter() - self._clock

    @contextmanager
    def validating(self) -> Iterator[None]:
        began = self.elapsed()
        yield
        spent = self.elapsed() - began
        self.validation += spent
        self._clock += spent

    @contextmanager
    def tracing_once(self) -> Iterator[None]:
        """Around a call that counts as compiling the first time."""
        began = self.elapsed()
        yield
        if not self._has_traced:
            self._has_traced, spent = True, self.elapsed() - began
            self.compiling += spent
            self._clock += spent

    def end_step(self, loading: float, busy: float, everyone: Status, edges: int) -> None:
        """Right after the exchange, which this rank entered after `busy` seconds."""
        seconds = self.elapsed()
        self._clock += seconds
        if everyone.compiled:
            self.compiling += seconds
            return
        exchange = seconds - busy
        waiting = min(exchange, max(0.0, everyone.busy - busy))  # for the last rank to come
        spent = loading, seconds - loading - exchange, exchange - waiting, waiting
        for phase, more in zip(PHASES, spent, strict=True):
            self.phases[phase] += more
        self.edges += edges


def summarise(ranks: Sequence[Timing]) -> dict[str, Any]:
    """Means over the ranks."""
    each = [t.phases | {"compiling": t.compiling, "validation": t.validation} for t in ranks]
    seconds = {name: sum(times[name] for times in each) / len(each) for name in each[0]}
    wall = sum(seconds[phase] for phase in PHASES)
    return {"edges_per_second": ranks[0].edges / wall if wall else None, "time": seconds}
