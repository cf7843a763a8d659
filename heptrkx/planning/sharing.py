"""Sharing graphs among replicas, where a step has too few or one is too large for a device.

A shared graph is cut into slices: equal pieces along one axis, each with a halo as deep as the
model reaches. Each target is owned by one slice, so the summed gradient is that of the whole.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from heptrkx.planning.memory import MemoryPlan
from heptrkx.planning.subgraphs import Subgraphs
from heptrkx.settings.sections import BatchingSettings

LEAST_EDGES = 1000  # that a slice owns. With fewer, a call of the network costs more than they do.
_PAYS_BELOW = 0.8  # of a graph's edges, in a slice with its halo
_MEASURED = (2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 48, 64)  # past these a slice is nearly all halo
_MARGIN = 1.03  # over the slices that were measured


class Slice(NamedTuple):
    """One of `of` equal pieces of a row of the subgraphs. With one, it is the row itself."""

    row: int
    number: int = 0
    of: int = 1


class Slicing(NamedTuple):
    """How the data's graphs are best cut into some number of slices."""

    axis: int
    nodes: float  # the largest share of a graph's nodes in a slice, with its halo
    edges: float


class Sharing:
    def __init__(
        self,
        subgraphs: Subgraphs,
        measure: Callable[[int], Slicing],
        settings: BatchingSettings,
        replicas: int,
        memory: MemoryPlan,
    ) -> None:
        """`measure` tries a number of slices on a few graphs, with the same result on any rank."""
        self._subgraphs, self._replicas, self._memory = subgraphs, replicas, memory
        self._measure = functools.cache(measure)
        self._obstacle = _obstacle(subgraphs, settings, memory)
        self._most = np.clip(subgraphs.n_edges // LEAST_EDGES, 1, min(replicas, _MEASURED[-1]))
        self._most[list(subgraphs.pieces)] = 1
        if self._obstacle:
            self._most[:] = 1
        self.least = self._fewest_that_fit()  # [rows] slices

    def counts(self, rows: np.ndarray) -> np.ndarray:
        """Into how many slices each of a step's rows is cut."""
        least, most, edges = self.least[rows], self._most[rows], self._subgraphs.n_edges[rows]
        if (spare := self._replicas - least.sum()) <= 0 or (most == least).all():
            return least
        counts = np.minimum(least + spare * edges // edges.sum(), most)
        while counts.sum() < self._replicas and (counts < most).any():
            counts[np.argmax(np.where(counts < most, edges / counts, -1))] += 1
        pays = [count == 1 or self.slicing(count).edges < _PAYS_BELOW for count in counts.tolist()]
        return np.where(pays, counts, least)

    def paying_count(self, most: int) -> int:
        """The most slices, up to `most`, into which it pays to cut a typical graph."""
        table = self._subgraphs
        if self._obstacle or table.pieces:
            return 1
        count = min(most, int(np.median(table.n_edges)) // LEAST_EDGES, _MEASURED[-1])
        return count if count > 1 and self.slicing(count).edges < _PAYS_BELOW else 1

    def slicing(self, count: int) -> Slicing:
        return self._measure(max(measured for measured in _MEASURED if measured <= count))

    def sizes(self, rows: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes and edges to expect at most in one slice of each row."""
        n_nodes, n_edges = self._subgraphs.n_nodes[rows], self._subgraphs.n_edges[rows]
        for count in set(counts.tolist()) - {1}:
            for sizes, share in zip((n_nodes, n_edges), self.slicing(count)[1:], strict=True):
                sizes[counts == count] = np.ceil(sizes[counts == count] * min(share * _MARGIN, 1))
        return n_nodes, n_edges

    def why_not_further(self, rows: np.ndarray) -> str:
        """For a step that leaves replicas idle."""
        if self._obstacle:
            return self._obstacle
        if any(row in self._subgraphs.pieces for row in rows.tolist()):
            return "the pieces that data.oversize=split makes are not cut again"
        if (self.counts(rows) < self._most[rows]).any():
            reach = self._memory.footprint.model.reach
            return f"a piece with its halo of {reach} hops would be nearly the whole graph"
        if (self._most[rows] == _MEASURED[-1]).all():
            return f"more than {_MEASURED[-1]} pieces of a graph would be nearly all halo"
        return f"a piece of under {LEAST_EDGES:,} edges would save no time"

    def _fewest_that_fit(self) -> np.ndarray:
        """A row that fits in no number of slices stays whole, for the plan to refuse."""
        table, memory = self._subgraphs, self._memory
        footprint, mode = memory.footprint, memory.modes[-1]
        least = np.ones(len(table.n_edges), int)
        left = np.flatnonzero(footprint.peak(table.n_nodes, table.n_edges, mode) > memory.budget)
        for count in sorted({*_MEASURED, self._replicas}):
            left = left[self._most[left] >= count]
            needs = footprint.peak(*self.sizes(left, np.full(len(left), count)), mode)
            needs += footprint.while_splitting(table.n_nodes[left], table.n_edges[left])
            least[left[needs <= memory.budget]] = count
            left = left[needs > memory.budget]
        return least


def _obstacle(subgraphs: Subgraphs, settings: BatchingSettings, memory: MemoryPlan) -> str | None:
    """Why no graph of this run can be shared."""
    model = memory.footprint.model
    if not settings.share_graphs:
        return "batching.share_graphs is false"
    if subgraphs.samples is not None:
        return "a sample is not cut further"
    if model.reach is None:
        return f"it is not known how far {model.name} reaches, so its graphs cannot be cut exactly"
    if not model.spec.scores_edges:
        return f"cutting the examples of a {model.name} would take longer than it saves"
    return None
