"""Dealing an event's edges or nodes into batches of seeds, and sampling around each.

A sample depends on the seed, the epoch, the event and the batch's number, and never on the rank.
"""

import dataclasses
import functools
import math

import numpy as np

from heptrkx.errors import InputError
from heptrkx.loading.sampling import Sample, sample
from heptrkx.planning.subgraphs import Work
from heptrkx.settings.sections import Config

_PROBES, _MARGIN = 4, 1.15  # samples drawn to foresee the sizes of all, and what is added


class Seeds:
    def __init__(self, config: Config, work: Work) -> None:
        self._config, self._work = config, work
        self.chosen = functools.lru_cache(4)(self._chosen)

    def _chosen(self, event: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Every node's class and the rows of those to seed, or None where all are seeds."""
        targets, part = self._work.task
        if targets is None or part is None:
            return None
        classes, chosen = targets.chosen(self._work.dataset, event, part)
        return classes, np.flatnonzero(chosen)

    def count(self, event: int) -> int:
        dataset = self._work.dataset
        if (chosen := self.chosen(event)) is not None:
            return len(chosen[1])
        return int((dataset.n_nodes if self._work.task.nodes else dataset.n_edges)[event])

    def batches(self, event: int) -> int:
        return math.ceil(self.count(event) / self._config.sampling.batch_size)

    def sample(self, event: int, batch: int, epoch: int) -> tuple[Sample, int]:
        """The subgraph around one batch, and how many seeds it has. Batches are of even size."""
        config, count, batches = self._config, self.count(event), self.batches(event)
        key = [config.train.seed, epoch, event, 2]
        places = np.arange(batch * count // batches, (batch + 1) * count // batches)
        seeds = shuffled(places, count, np.random.default_rng(key))
        if (chosen := self.chosen(event)) is not None:
            seeds = chosen[1][seeds]
        of_edges, rng = self._work.task.nodes is None, np.random.default_rng([*key, batch + 1])
        assert config.sampling.fanout
        store, local = self._work.dataset.locate(event)
        drawn = sample(store, local, np.sort(seeds), of_edges, config.sampling.fanout, rng)
        # A convolution passes messages only to the end that drew them, so repeats do no harm.
        return drawn if config.model.convolves else drawn.merged(len(seeds) * of_edges), len(seeds)


def with_samples(config: Config, work: Work, which: np.ndarray, apart: bool) -> Work:
    """`work` of whole events, with those that `which` marks as samples instead.

    With `apart` each sample counts as an event of its own, for the plan to deal out.
    """
    seeds = Seeds(config, work)
    counts = np.ones(len(work.events), int)
    counts[which] = [seeds.batches(event) for event in work.events[which].tolist()]
    starts = np.concatenate([[0], np.cumsum(counts)])
    events, sampled = np.repeat(work.events, counts), np.repeat(which, counts)
    numbers = np.where(sampled, np.arange(starts[-1]) - np.repeat(starts[:-1], counts), -1)
    if apart and not len(events):
        raise InputError(
            f"{work.dataset.label}: has no labelled {config.model.task}s to sample around"
        )
    n_nodes, n_edges = np.repeat(work.n_nodes, counts), np.repeat(work.n_edges, counts)
    largest = np.flatnonzero(sampled)[np.argsort(-n_edges[sampled], kind="stable")[:_PROBES]]
    if len(largest):
        drawn = [seeds.sample(int(events[at]), int(numbers[at]), 0)[0] for at in largest]
        nodes, edges = np.max([(len(each.nodes), len(each.edges)) for each in drawn], axis=0)
        n_nodes[sampled] = np.minimum(n_nodes[sampled], int(nodes * _MARGIN))
        listings = 3 if config.model.convolves else 1  # as a seed, and from each end
        n_edges[sampled] = np.minimum(listings * n_edges[sampled], int(edges * _MARGIN))
    return dataclasses.replace(
        work,
        events=events if apart else work.events,
        starts=np.arange(len(events) + 1) if apart else starts,
        n_nodes=n_nodes,
        n_edges=n_edges,
        seeds=numbers,
    )


def shuffled(places: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Those `places` of a random permutation of range(count), without making the rest of it.

    A Feistel network permutes the next power of four, and goes again where it overshoots.
    """
    half = max(1, math.ceil(math.log2(max(count, 2)) / 2))
    tables = rng.integers(1 << half, size=(6, 1 << half))
    values, over = places.astype(np.int64), np.arange(len(places))
    while len(over):
        left, right = np.divmod(values[over], 1 << half)
        for table in tables:
            left, right = right, left ^ table[right]
        values[over] = left << half | right
        over = over[values[over] >= count]
    return values
