"""From items of work to the batches of this process's replicas, one call ahead of their use."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from heptrkx.batching.batch import Batch, Layout, Part, assemble
from heptrkx.batching.ladder import Shape, shape_for
from heptrkx.batching.schedule import Schedule
from heptrkx.batching.selection import Work
from heptrkx.config import Config
from heptrkx.data.splitting import Splitter
from heptrkx.graph import EventGraph

T = TypeVar("T")


class Item(NamedTuple):
    """A whole event or a piece of one, with edges in stored order."""

    event: int
    graph: EventGraph
    node_rows: np.ndarray | None = None  # for a piece: its nodes' rows in the event
    edge_rows: np.ndarray | None = None
    owned: np.ndarray | None = None  # bool [E]: false on the halo


class Round(NamedTuple):
    """One call of the model: a batch for each local replica. A step takes any number of them."""

    batches: list[Batch]  # empty where this process has no share of the step
    activations: str
    ends_step: bool


class ItemReader:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._last: tuple[int, Splitter] | None = None

    def __call__(self, item: int) -> Item:
        work, event = self._work, self._work.event_of(item)
        if item not in work.sectors:
            self._last = None
            return Item(event, work.dataset.read(event, ["weight"]))
        if self._last is None or self._last[0] != event:
            graph = work.dataset.read(event, ["weight"])
            self._last = event, Splitter(graph, work.coordinates, work.halo)
        return Item(event, *self._last[1].piece(work.sectors[item]))


def as_part(item: Item, config: Config, step: int = 0) -> Part:
    graph, train = item.graph, config.train
    labels = np.zeros(graph.n_edges, bool) if graph.labels is None else graph.labels
    weights = np.where(
        labels, np.float32(train.true_edge_weight), np.float32(train.fake_edge_weight)
    )
    for factor in (graph.edge_columns.get("weight"), item.owned):
        if factor is not None:
            weights *= factor
    keys = np.arange(graph.n_nodes) if item.node_rows is None else item.node_rows
    if config.model.dropout:
        rng = np.random.default_rng([train.seed, step, item.event, 1])
        keys = rng.integers(2**32, size=keys.max(initial=0) + 1)[keys]
    return Part(graph, labels, weights, keys)


def assemble_round(
    parts: Sequence[Sequence[Part]], layout: Layout, ladder: Sequence[Shape]
) -> tuple[list[Batch], Shape]:
    """A batch from each list of parts, and the size of the largest.

    With a ladder they share one shape, as a TPU needs; replicas wait for the largest anyway.
    """
    nodes = max(sum(part.graph.n_nodes for part in batch) for batch in parts)
    edges = max(sum(part.graph.n_edges for part in batch) for batch in parts)
    shape = shape_for(ladder, nodes, edges) if ladder else None
    return [assemble(batch, layout, shape) for batch in parts], shape or Shape(nodes, edges)


def training_rounds(
    config: Config, schedule: Schedule, layout: Layout, replicas: range, padded: bool, first: int
) -> Iterator[Round]:
    """The rounds of these replicas, from step `first` to the end of the run."""
    read = ItemReader(schedule.work)
    for step in range(first, schedule.total_steps):
        rounds = list(itertools.zip_longest(*schedule.shares(step, replicas), fillvalue=[]))
        if not rounds:
            yield Round([], "keep", True)
        for number, batches in enumerate(rounds, 1):
            yield _round(
                [[as_part(read(item), config, step) for item in batch] for batch in batches],
                schedule,
                layout,
                padded,
                number == len(rounds),
            )


def _round(
    parts: list[list[Part]], schedule: Schedule, layout: Layout, padded: bool, last: bool
) -> Round:
    batches, shape = assemble_round(parts, layout, schedule.ladder if padded else [])
    return Round(batches, schedule.memory.activations(*shape), last)


def prefetched(items: Iterator[T]) -> Generator[T, None, None]:
    """The same items, each made in a thread while the one before is in use."""
    with ThreadPoolExecutor(1, "loader") as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
