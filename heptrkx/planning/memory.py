"""Predicting a process's peak memory, and choosing how to keep activations within a budget."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from heptrkx.errors import InputError
from heptrkx.planning.footprint import Footprint


class Host(NamedTuple):
    budget: int = 0  # bytes, of this rank
    is_given: bool = False  # by runtime.memory_budget; otherwise it is a share of `memory`
    memory: int = 0  # bytes, for all its ranks
    ranks: int = 1


@dataclass(frozen=True)
class MemoryPlan:
    footprint: Footprint
    budget: int  # bytes
    setting: str = "auto"  # runtime.activations
    host: Host = field(default_factory=Host)

    @property
    def modes(self) -> list[str]:
        """Those that the settings allow, fastest first."""
        return self.footprint.modes if self.setting == "auto" else [self.setting]

    def fitting(self, nodes: int, edges: int, modes: list[str]) -> str | None:
        return next((m for m in modes if self.footprint.peak(nodes, edges, m) <= self.budget), None)

    def activations(self, nodes: int, edges: int) -> str:
        """The fastest mode that fits, or else the smallest."""
        return self.fitting(nodes, edges, self.modes) or self._smallest(nodes, edges, self.modes)

    def predict(self, n_nodes: np.ndarray, n_edges: np.ndarray) -> tuple[int, list[str]]:
        """The most bytes that a batch of any of these sizes needs, and the modes that they use."""
        peaks, used, left = [], [], np.ones(len(n_edges), bool)
        for mode in self.modes:
            needs = self.footprint.peak(n_nodes, n_edges, mode)
            taken = left & ((needs <= self.budget) | (mode == self.modes[-1]))
            if taken.any():
                peaks.append(int(needs[taken].max()))
                used.append(mode)
            left &= ~taken
        return max(peaks), used

    def comfortable(self, nodes: int, edges: int) -> bool:
        """Whether a pack of this size still runs in the fastest mode."""
        return self.fitting(nodes, edges, self.modes[:1]) is not None

    def largest(self, n_nodes: np.ndarray, n_edges: np.ndarray) -> int:
        """Which of these sizes needs most memory."""
        return int(np.argmax(self.footprint.peak(n_nodes, n_edges, self.modes[-1])))

    def check(self, nodes: int, edges: int, what: str) -> None:
        """Refuse a size that fits in no allowed mode, and say what would make it fit."""
        if self.fitting(nodes, edges, self.modes):
            return
        mode = self.activations(nodes, edges)
        needed = self.footprint.peak(nodes, edges, mode)
        remedies, reversible = [], self.footprint.if_reversible()
        if other := self.fitting(nodes, edges, self.footprint.modes):
            remedies.append(f"runtime.activations={other}")
        elif reversible and reversible.peak(nodes, edges, "invert") <= self.budget:
            also = "" if self.setting == "auto" else " with runtime.activations=invert"
            remedies.append(f"model.reversible=true{also}")
        fraction = self.fraction_that_fits(nodes, edges, mode)
        if self.footprint.sampled:
            remedies.append("a lower sampling.batch_size or sampling.fanout")
        elif fraction > 0.005:
            remedies.append(
                f"data.oversize=split with data.max_edges={_round_down(fraction * edges)}"
            )
        if self.footprint.held > needed - self.budget:
            remedies.append("data.store=disk")
        remedies.append(f"runtime.memory_budget={math.ceil(needed / 1e6)}MB, given the memory")
        raise InputError(
            f"{what} ({nodes:,} nodes, {edges:,} edges) needs about {needed / 1e6:,.0f} MB with "
            f"activations={mode}, but runtime.memory_budget is {self.budget / 1e6:,.0f} MB. "
            f"It would fit with {'; or '.join(remedies)}."
        )

    def no_room(self, device: str, nodes: int, edges: int, activations: str | None = None) -> str:
        """What to say when a size that should have fitted has not."""
        mode = f" with activations={activations}" if activations else ""
        return (
            f"the {device} ran out of memory on {nodes:,} nodes and {edges:,} edges{mode}, though "
            f"the budget is {self.budget / 1e6:,.0f} MB. Another program may be using it. Set a "
            "lower runtime.memory_budget, and `heptrkx plan` says what then fits."
        )

    def fraction_that_fits(self, nodes: int, edges: int, mode: str) -> float:
        """How much of this graph a piece may hold, with room for the whole while it is cut."""
        fixed = self.footprint.fixed(mode)
        room = self.budget - fixed - self.footprint.while_splitting(nodes, edges)
        return 0.8 * room / max(self.footprint.peak(nodes, edges, mode) - fixed, 1)

    def _smallest(self, nodes: int, edges: int, modes: list[str]) -> str:
        return min(modes, key=lambda mode: self.footprint.peak(nodes, edges, mode))


def _round_down(value: float) -> int:
    unit = 10 ** max(0, len(str(int(value))) - 2)
    return max(1, int(value // unit * unit))
