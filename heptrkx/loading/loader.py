"""The training batches of this process's replicas, made one call ahead of their use."""

import itertools
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from heptrkx.loading.augmentation import Augmentation
from heptrkx.loading.batch import Batch, Layout, assemble_for_replicas
from heptrkx.loading.reader import SubgraphReader
from heptrkx.loading.subgraph import Loading, Subgraph
from heptrkx.planning.plan import Plan

T = TypeVar("T")


class ReplicaBatches(NamedTuple):
    """The next batch of each local replica. A step takes any number of these."""

    batches: list[Batch]  # empty where this process has no share of the step
    activations: str
    ends_step: bool


class Loader:
    def __init__(
        self, loading: Loading, augmentation: Augmentation, plan: Plan, replicas: range
    ) -> None:
        self._loading, self._augmentation = loading, augmentation
        self._plan, self._replicas = plan, replicas
        graphs = plan.schedule.graphs_per_batch
        self.layout = Layout.of(loading.signature, loading.model.spec, graphs)
        self._read = SubgraphReader(loading, plan.schedule.subgraphs)

    def batches(self, first_step: int) -> Generator[ReplicaBatches, None, None]:
        """From that step to the end of the run."""
        return prefetched(self._from(first_step))

    def _from(self, first_step: int) -> Iterator[ReplicaBatches]:
        schedule = self._plan.schedule
        for step in range(first_step, schedule.total_steps):
            shares = schedule.shares(step, self._replicas)
            calls = list(itertools.zip_longest(*shares, fillvalue=[]))
            if not calls:
                yield ReplicaBatches([], "keep", ends_step=True)
            for number, rows in enumerate(calls, 1):
                yield self._assemble(rows, step, ends_step=number == len(calls))

    def _assemble(self, rows: tuple[list[int], ...], step: int, ends_step: bool) -> ReplicaBatches:
        subgraphs = [[self._subgraph(row, step) for row in batch] for batch in rows]
        batches, shape = assemble_for_replicas(subgraphs, self.layout, self._plan.shapes)
        return ReplicaBatches(batches, self._plan.memory.activations(*shape), ends_step)

    def _subgraph(self, row: int, step: int) -> Subgraph:
        """Draws depend on the step and the graph, so all its pieces agree, on any rank."""
        found = self._read(row, step // self._plan.schedule.steps_per_epoch)
        key = [self._loading.seed, step, found.graph_id]
        found = found._replace(graph=self._augmentation.apply(found.graph, [*key, 4]))
        if not self._loading.model.dropout:
            return found
        rows = np.arange(found.graph.n_nodes) if found.node_rows is None else found.node_rows
        keys = np.random.default_rng([*key, 1]).integers(2**32, size=rows.max(initial=0) + 1)
        return found._replace(node_keys=keys[rows])


def prefetched(items: Iterator[T]) -> Generator[T, None, None]:
    """The same items, each made in a thread while the one before is in use."""
    with ThreadPoolExecutor(1, "loader") as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
