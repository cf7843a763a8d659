"""For any step of a run, the batches of every replica.

Every rank computes the same schedule from sizes, the seed and the epoch, with no communication.
"""

import functools
import math

import numpy as np

from heptrkx.planning import steps
from heptrkx.planning.ladder import Shape, fit_ladder
from heptrkx.planning.memory import MemoryPlan
from heptrkx.planning.subgraphs import Subgraphs
from heptrkx.settings.sections import BatchingSettings, TrainSettings

Share = list[list[int]]  # a replica's batches in one step, each a list of rows of the subgraphs

_PACKS_TO_FIT = 2000  # enough epochs' packs for the ladder to suit later epochs too
_VALIDATIONS = 5
# `train.epochs=auto` shows the model about so many graphs, and no more edges or epochs than these.
_ENOUGH_GRAPHS, _MOST_EDGES, _MOST_EPOCHS = 3000, 200_000_000, 40


def _suitable_epochs(subgraphs: Subgraphs) -> int:
    edges = max(int(subgraphs.n_edges.sum()), 1)
    by_graphs = math.ceil(_ENOUGH_GRAPHS / len(subgraphs.graph_ids))
    before_learning_by_heart = min(5 + edges // 200, _MOST_EPOCHS)
    return min(by_graphs, math.ceil(_MOST_EDGES / edges), before_learning_by_heart)


class Schedule:
    def __init__(
        self,
        subgraphs: Subgraphs,
        batching: BatchingSettings,
        train: TrainSettings,
        replicas: int,
        memory: MemoryPlan,
    ) -> None:
        self.subgraphs, self.replicas, self._memory = subgraphs, replicas, memory
        per_step = batching.graphs_per_step
        self.graphs_per_step = replicas if per_step == "auto" else per_step
        self.steps_per_epoch = math.ceil(len(subgraphs.graph_ids) / self.graphs_per_step)
        epochs = _suitable_epochs(subgraphs) if train.epochs == "auto" else train.epochs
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
        most = 1 if batching.mode == "pad" else batching.max_shapes
        self.ladder = fit_ladder(n_nodes, n_edges, most)

    def graph_ids(self, step: int) -> np.ndarray:
        """The graphs of a step, which counts from 0."""
        return self.subgraphs.graph_ids[self._places(step)]

    def epoch_of(self, steps_done: int) -> int:
        """That of the last of them, counted from 1."""
        return math.ceil(steps_done / self.steps_per_epoch)

    def assignment(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """A step's rows of the subgraphs, and the replica of each."""
        rows = self.subgraphs.rows_of(self._places(step))
        return rows, steps.assign(self.subgraphs.n_edges[rows], self.replicas)

    def shares(self, step: int, replicas: range) -> list[Share]:
        rows, owners = self.assignment(step)
        return [self._batches(rows[owners == replica]) for replica in replicas]

    def batch_sizes(self, epochs: int) -> np.ndarray:
        """[2, batches]: the nodes and edges of every batch of the first epochs, before padding."""
        return np.hstack([self._sizes(step) for step in range(epochs * self.steps_per_epoch)])

    def _sizes(self, step: int) -> np.ndarray:
        sizes = self.subgraphs.n_nodes, self.subgraphs.n_edges
        if self.graphs_per_batch == 1:
            rows = self.subgraphs.rows_of(self._places(step))
            return np.stack([each[rows] for each in sizes])
        batches = [batch for share in self.shares(step, range(self.replicas)) for batch in share]
        return np.array([[each[batch].sum() for batch in batches] for each in sizes])

    def _places(self, step: int) -> np.ndarray:
        epoch, at = divmod(step, self.steps_per_epoch)
        return self._epoch(epoch)[at]

    def _group(self, epoch: int) -> list[np.ndarray]:
        sizes = self.subgraphs.dataset.n_edges[self.subgraphs.graph_ids]
        if self.subgraphs.samples is not None:  # samples are of one size, so any may share a step
            sizes = np.zeros_like(sizes)
        return steps.group(sizes, self.graphs_per_step, self._seed, epoch)

    def _batches(self, rows: np.ndarray) -> Share:
        if len(rows) < 2 or self.graphs_per_batch == 1:
            return [[row] for row in rows.tolist()]
        sizes = self.subgraphs.n_nodes[rows].tolist(), self.subgraphs.n_edges[rows].tolist()
        packs = steps.pack(*sizes, self._fits, self.graphs_per_batch)
        return [rows[pack].tolist() for pack in packs]

    def _fits(self, nodes: int, edges: int) -> bool:
        on_ladder = not self.ladder or self.ladder[-1].holds(nodes, edges)
        return on_ladder and self._memory.comfortable(nodes, edges)
