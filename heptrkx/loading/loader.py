"""The training batches of this process's replicas, made one call ahead of their use."""

import itertools
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from heptrkx.loading.augmentation import Augmentation
from heptrkx.loading.batch import Batch, Layout, assemble_for_replicas
from heptrkx.loading.reader import SubgraphReader
from heptrkx.loading.subgraph import Loading, Subgraph
from heptrkx.planning.plan import Plan
from heptrkx.planning.schedule import Schedule
from heptrkx.planning.sharing import Slice

T = TypeVar("T")


class ReplicaBatches(NamedTuple):
    """The next batch of each local replica. A step takes any number of these."""

    batches: list[Batch]  # empty where this process has no share of the step
    activations: str
    edges: int  # without padding
    ends_step: bool


class TrainingReader:
    """Reads what a step trains on, augmented and with its keys for dropout."""

    def __init__(self, loading: Loading, augmentation: Augmentation, schedule: Schedule) -> None:
        self._loading, self._augmentation, self._schedule = loading, augmentation, schedule
        self._read = SubgraphReader(loading, schedule.subgraphs)

    def __call__(self, which: Slice, step: int) -> Subgraph:
        """Draws depend on the step and the graph, so all its pieces agree, on any rank."""
        schedule = self._schedule
        if which.of > 1:
            found = self._read.slice(which, schedule.sharing.slicing(which.of).axis)
        else:
            found = self._read(which.row, step // schedule.steps_per_epoch)
        key = [self._loading.seed, step, found.graph_id]
        found = found._replace(graph=self._augmentation.apply(found.graph, [*key, 4]))
        if not self._loading.model.dropout:
            return found
        rows = np.arange(found.graph.n_nodes) if found.node_rows is None else found.node_rows
        keys = np.random.default_rng([*key, 1]).integers(2**32, size=rows.max(initial=0) + 1)
        return found._replace(node_keys=keys[rows])


class Loader:
    def __init__(
        self, loading: Loading, augmentation: Augmentation, plan: Plan, replicas: range
    ) -> None:
        self._plan, self._replicas = plan, replicas
        graphs = plan.schedule.graphs_per_batch
        self.layout = Layout.of(loading.signature, loading.model.spec, graphs)
        self._read = TrainingReader(loading, augmentation, plan.schedule)

    def batches(
        self, first_step: int, send: Callable[[list[Batch]], list[Batch]] = list
    ) -> Generator[ReplicaBatches, None, None]:
        """From that step to the end of the run. `send` copies them to the replicas' devices."""
        return prefetched(
            each._replace(batches=send(each.batches)) if each.batches else each
            for each in self._from(first_step)
        )

    def _from(self, first_step: int) -> Iterator[ReplicaBatches]:
        schedule = self._plan.schedule
        for step in range(first_step, schedule.total_steps):
            shares = schedule.shares(step, self._replicas)
            calls = list(itertools.zip_longest(*shares, fillvalue=[]))
            if not calls:
                yield ReplicaBatches([], "keep", 0, ends_step=True)
            for number, slices in enumerate(calls, 1):
                yield self._assemble(slices, step, ends_step=number == len(calls))

    def _assemble(
        self, slices: tuple[list[Slice], ...], step: int, ends_step: bool
    ) -> ReplicaBatches:
        subgraphs = [[self._read(each, step) for each in batch] for batch in slices]
        batches, shape = assemble_for_replicas(subgraphs, self.layout, self._plan.shapes)
        edges = sum(each.graph.n_edges for batch in subgraphs for each in batch)
        return ReplicaBatches(batches, self._plan.memory.activations(*shape), edges, ends_step)


def prefetched(items: Iterator[T]) -> Generator[T, None, None]:
    """The same items, each made in a thread while the one before is in use."""
    with ThreadPoolExecutor(1, "loader") as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
