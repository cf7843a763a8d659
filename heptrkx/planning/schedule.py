"""The plan of a run: for any step, the batches of every replica.

Every rank computes the same plan from sizes, the seed and the epoch, with no communication.
"""

import functools
import math

import numpy as np

from heptrkx.planning import steps
from heptrkx.planning.ladder import Shape, fit_ladder
from heptrkx.planning.memory import MemoryPlan
from heptrkx.planning.subgraphs import Work
from heptrkx.settings.sections import Config

Share = list[list[int]]  # a replica's batches in one step, each a list of items

_PACKS_TO_FIT = 2000  # enough epochs' packs for the ladder to suit later epochs too


class Schedule:
    def __init__(self, config: Config, work: Work, replicas: int, memory: MemoryPlan) -> None:
        self.work, self.replicas, self.memory = work, replicas, memory
        per_step = config.batching.graphs_per_step
        self.graphs_per_step = replicas if per_step == "auto" else per_step
        self.steps_per_epoch = math.ceil(len(work.events) / self.graphs_per_step)
        self.total_steps = config.train.max_steps or config.train.epochs * self.steps_per_epoch
        self._seed = config.train.seed
        self._epoch = functools.lru_cache(2)(self._group)
        self.graphs_per_batch = 1
        self.ladder: list[Shape] = []
        n_nodes, n_edges = work.n_nodes, work.n_edges
        if config.batching.mode == "pack":
            self.graphs_per_batch = 2 * math.ceil(self.graphs_per_step / replicas)
            n_nodes, n_edges = self._pack_sizes()
        most = 1 if config.batching.mode == "pad" else config.batching.max_shapes
        self.ladder = fit_ladder(n_nodes, n_edges, most)

    def events(self, step: int) -> np.ndarray:
        """Places in `work.events` of the events of a step, counted from 0."""
        epoch, at = divmod(step, self.steps_per_epoch)
        return self._epoch(epoch)[at]

    def assignment(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """A step's items, and the replica of each."""
        items = self.work.items(self.events(step))
        return items, steps.assign(self.work.n_edges[items], self.replicas)

    def shares(self, step: int, replicas: range) -> list[Share]:
        items, owners = self.assignment(step)
        return [self._batches(items[owners == replica]) for replica in replicas]

    def batch_sizes(self, step: int) -> np.ndarray:
        """[2, batches]: nodes and edges of all replicas' batches."""
        work = self.work
        if self.graphs_per_batch == 1:
            items = work.items(self.events(step))
            return np.stack([work.n_nodes[items], work.n_edges[items]])
        batches = [batch for share in self.shares(step, range(self.replicas)) for batch in share]
        return np.array(
            [[n[batch].sum() for batch in batches] for n in (work.n_nodes, work.n_edges)]
        )

    def _group(self, epoch: int) -> list[np.ndarray]:
        sizes = self.work.dataset.n_edges[self.work.events]
        if self.work.seeds is not None:  # samples are of one size, so any may share a step
            sizes = np.zeros_like(sizes)
        return steps.group(sizes, self.graphs_per_step, self._seed, epoch)

    def _batches(self, items: np.ndarray) -> Share:
        if len(items) < 2 or self.graphs_per_batch == 1:
            return [[item] for item in items.tolist()]
        sizes = self.work.n_nodes[items].tolist(), self.work.n_edges[items].tolist()
        packs = steps.pack(*sizes, self._fits, self.graphs_per_batch)
        return [items[pack].tolist() for pack in packs]

    def _fits(self, nodes: int, edges: int) -> bool:
        on_ladder = not self.ladder or self.ladder[-1].holds(nodes, edges)
        return on_ladder and self.memory.comfortable(nodes, edges)

    def _pack_sizes(self) -> np.ndarray:
        """Packs of the first epochs. A later one that outgrows the ladder is cut in two."""
        epochs = min(8, math.ceil(_PACKS_TO_FIT / (self.steps_per_epoch * self.replicas)))
        return np.hstack([self.batch_sizes(step) for step in range(epochs * self.steps_per_epoch)])
