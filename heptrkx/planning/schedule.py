"""For any step of a run, the batches of every replica.

Every rank computes the same schedule from sizes, the seed and the epoch, with no communication.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from heptrkx.planning import steps
from heptrkx.planning.ladder import Shape, fit_ladder
from heptrkx.planning.memory import MemoryPlan
from heptrkx.planning.sharing import Sharing, Slice
from heptrkx.planning.subgraphs import Subgraphs
from heptrkx.settings.sections import BatchingSettings, TrainSettings

Share = list[list[Slice]]  # a replica's batches in one step

_PACKS_TO_FIT = 2000  # enough epochs' packs for the ladder to suit later epochs too
_VALIDATIONS = 5


class Contents(NamedTuple):
    """What a step computes: an entry for each whole graph, piece, sample or slice."""

    rows: np.ndarray  # as in a Slice
    numbers: np.ndarray
    counts: np.ndarray
    n_nodes: np.ndarray
    n_edges: np.ndarray


class Schedule:
    def __init__(
        self,
        subgraphs: Subgraphs,
        batching: BatchingSettings,
        train: TrainSettings,
        sharing: Sharing,
        replicas: int,
        memory: MemoryPlan,
    ) -> None:
        self.subgraphs, self.replicas, self._memory = subgraphs, replicas, memory
        self.sharing = sharing
        per_step, epochs = batching.graphs_per_step, train.epochs
        assert per_step != "auto" and isinstance(epochs, int) and train.validate_epochs
        self.graphs_per_step = per_step
        self.steps_per_epoch = math.ceil(len(subgraphs.graph_ids) / self.graphs_per_step)
        self.total_steps = train.max_steps or epochs * self.steps_per_epoch
        period = train.validate_epochs
        if period == "auto":
            period = math.ceil(self.total_steps / (_VALIDATIONS * self.steps_per_epoch))
        self.validation_steps = period * self.steps_per_epoch
        self._seed = train.seed
        self._epoch = functools.lru_cache(2)(self._group)
        self.graphs_per_batch = 1
        self.ladder: list[Shape] = []
        n_nodes, n_edges = subgraphs.n_nodes, subgraphs.n_edges
        if batching.mode == "pack":
            self.graphs_per_batch = 2 * math.ceil(self.graphs_per_step / replicas)
            # A later pack that outgrows the ladder of these first epochs is cut in two.
            epochs = min(8, math.ceil(_PACKS_TO_FIT / (self.steps_per_epoch * replicas)))
            n_nodes, n_edges = self.batch_sizes(epochs)
        elif self.graphs_per_step < replicas or sharing.least.max() > 1:
            n_nodes, n_edges = self._sizes_when_shared()
        most = 1 if batching.mode == "pad" else batching.max_shapes
        self.ladder = fit_ladder(n_nodes, n_edges, most)

    def graph_ids(self, step: int) -> np.ndarray:
        """The graphs of a step, which counts from 0."""
        return self.subgraphs.graph_ids[self._places(step)]

    def epoch_of(self, steps_done: int) -> int:
        """That of the last of them, counted from 1."""
        return math.ceil(steps_done / self.steps_per_epoch)

    def contents(self, step: int) -> Contents:
        rows = self.subgraphs.rows_of(self._places(step))
        counts = self.sharing.counts(rows)
        numbers = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        rows, counts = np.repeat(rows, counts), np.repeat(counts, counts)
        return Contents(rows, numbers, counts, *self.sharing.sizes(rows, counts))

    def shares(self, step: int, replicas: range) -> list[Share]:
        contents = self.contents(step)
        return [
            [[Slice(*(int(x[at]) for x in contents[:3])) for at in batch] for batch in share]
            for share in self._batches(contents, replicas)
        ]

    def batch_sizes(self, epochs: int) -> np.ndarray:
        """[2, batches]: the nodes and edges of every batch of the first epochs, before padding."""
        return np.hstack([self._sizes(step) for step in range(epochs * self.steps_per_epoch)])

    def _sizes(self, step: int) -> np.ndarray:
        contents = self.contents(step)
        sizes = np.stack([contents.n_nodes, contents.n_edges])
        if self.graphs_per_batch == 1:
            return sizes
        shares = self._batches(contents, range(self.replicas))
        return np.transpose([sizes[:, batch].sum(axis=1) for share in shares for batch in share])

    def _sizes_when_shared(self) -> np.ndarray:
        """Of several epochs, since a graph is cut otherwise beside other graphs."""
        return self.batch_sizes(min(8, math.ceil(_PACKS_TO_FIT / len(self.subgraphs.n_edges))))

    def _places(self, step: int) -> np.ndarray:
        epoch, at = divmod(step, self.steps_per_epoch)
        return self._epoch(epoch)[at]

    def _group(self, epoch: int) -> list[np.ndarray]:
        sizes = self.subgraphs.dataset.n_edges[self.subgraphs.graph_ids]
        if self.subgraphs.samples is not None:  # samples are of one size, so any may share a step
            sizes = np.zeros_like(sizes)
        return steps.group(sizes, self.graphs_per_step, self._seed, epoch)

    def _batches(self, contents: Contents, replicas: range) -> list[list[list[int]]]:
        """Of each of these replicas, as places in the contents."""
        owners = steps.assign(contents.n_edges, self.replicas)
        return [self._packed(contents, np.flatnonzero(owners == replica)) for replica in replicas]

    def _packed(self, contents: Contents, places: np.ndarray) -> list[list[int]]:
        if len(places) < 2 or self.graphs_per_batch == 1:
            return [[at] for at in places.tolist()]
        sizes = contents.n_nodes[places].tolist(), contents.n_edges[places].tolist()
        packs = steps.pack(*sizes, self._fits, self.graphs_per_batch)
        return [places[pack].tolist() for pack in packs]

    def _fits(self, nodes: int, edges: int) -> bool:
        on_ladder = not self.ladder or self.ladder[-1].holds(nodes, edges)
        return on_ladder and self._memory.comfortable(nodes, edges)
