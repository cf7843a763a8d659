"""Where a job's time went."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

PHASES = ("loading", "compute", "communication", "waiting")


@dataclass
class Timing:
    """One rank's seconds. The four phases cover the steps in which no rank compiled."""

    phases: dict[str, float] = field(default_factory=lambda: dict.fromkeys(PHASES, 0.0))
    edges: int = 0  # of those steps, over all ranks
    compiling: float = 0.0
    validation: float = 0.0

    def add_step(
        self, seconds: float, loading: float, exchange: float, behind: float, edges: int
    ) -> None:
        """`exchange` is the time in the allreduce; `behind`, how much later the last rank came."""
        waiting = min(exchange, behind)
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
