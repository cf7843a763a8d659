"""The training batches of this process's replicas, made one call ahead of their use."""

import itertools
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple, TypeVar, cast

import numpy as np

from heptrkx.large_graphs.read_ahead import read_in_order
from heptrkx.large_graphs.row_requests import Reading, read_at_once
from heptrkx.loading.augmentation import Augmentation
from heptrkx.loading.batch import Batch, Layout, assemble_for_replicas
from heptrkx.loading.reader import SubgraphReader
from heptrkx.loading.subgraph import Loading, Subgraph
from heptrkx.planning.plan import Plan
from heptrkx.planning.schedule import Schedule
from heptrkx.planning.sharing import Slice

T = TypeVar("T")

_DRAWN_KEYS = 1 << 20  # for dropout; those of a larger graph's other nodes are made from them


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
        return read_at_once(self.reading(which, step))

    def reading(self, which: Slice, step: int) -> Reading[Subgraph]:
        """Draws depend on the step and the graph, so all its pieces agree, on any rank."""
        schedule = self._schedule
        if which.of > 1:
            found = self._read.slice(which, schedule.sharing.slicing(which.of).axis)
        else:
            found = yield from self._read.reading(which.row, step // schedule.steps_per_epoch)
        key = [self._loading.seed, step, found.graph_id]
        found = found._replace(graph=self._augmentation.apply(found.graph, [*key, 4]))
        if not self._loading.model.dropout:
            return found
        rows = np.arange(found.graph.n_nodes) if found.node_rows is None else found.node_rows
        laps, within = np.divmod(rows.astype(np.int64), _DRAWN_KEYS)
        keys = np.random.default_rng([*key, 1]).integers(2**32, size=within.max(initial=0) + 1)
        return found._replace(node_keys=(keys[within] + laps * 0x85EBCA6B).astype(np.uint32))


class _Call(NamedTuple):
    step: int
    slices: tuple[list[Slice], ...]  # each local replica's; none where this process has no share
    ends_step: bool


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
        schedule, start = self._plan.schedule, first_step
        # Reading ahead ends before each validation, which then has its memory.
        period = (
            schedule.validation_steps if self._plan.read_ahead.samples else schedule.total_steps
        )
        while start < schedule.total_steps:
            stop = min((start // period + 1) * period, schedule.total_steps)
            with closing(self._of_steps(range(start, stop), send)) as batches:
                yield from prefetched(batches)
            start = stop

    def _of_steps(
        self, steps: range, send: Callable[[list[Batch]], list[Batch]]
    ) -> Generator[ReplicaBatches, None, None]:
        calls, coming = itertools.tee(self._calls(steps))
        readings = (
            self._read.reading(each, call.step)
            for call in coming
            for each in itertools.chain(*call.slices)
        )
        dataset = self._plan.schedule.subgraphs.dataset
        with closing(read_in_order(readings, self._plan.read_ahead, dataset)) as subgraphs:
            for call in calls:
                yield self._assemble(call, subgraphs, send)

    def _calls(self, steps: range) -> Iterator[_Call]:
        for step in steps:
            shares = self._plan.schedule.shares(step, self._replicas)
            calls = list(itertools.zip_longest(*shares, fillvalue=[])) or [()]
            for number, slices in enumerate(calls, 1):
                yield _Call(step, slices, ends_step=number == len(calls))

    def _assemble(
        self, call: _Call, coming: Iterator[Subgraph], send: Callable[[list[Batch]], list[Batch]]
    ) -> ReplicaBatches:
        if not call.slices:
            return ReplicaBatches([], "keep", 0, call.ends_step)
        subgraphs = [[next(coming) for _ in batch] for batch in call.slices]
        batches, shape = assemble_for_replicas(subgraphs, self.layout, self._plan.shapes)
        edges = sum(each.graph.n_edges for batch in subgraphs for each in batch)
        activations = self._plan.memory.activations(*shape)
        return ReplicaBatches(send(batches), activations, edges, call.ends_step)


def prefetched(items: Iterator[T]) -> Generator[T, None, None]:
    """The same items, each made in a thread while the one before is in use."""
    with ThreadPoolExecutor(1, "loader") as thread:
        coming = thread.submit(next, items, None)
        while (ready := [coming.result()])[0] is not None:
            coming = thread.submit(next, items, None)
            yield cast(T, ready.pop())  # so that its memory is free once its user has done
