"""From items of work to the batches of this process's replicas, one call ahead of their use."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from heptrkx.loading.augmentation import augmented
from heptrkx.loading.batch import Batch, Layout, Part, assemble
from heptrkx.loading.reader import Item, ItemReader
from heptrkx.planning.ladder import Shape, shape_for
from heptrkx.planning.schedule import Schedule
from heptrkx.settings.sections import Config

T = TypeVar("T")


class Round(NamedTuple):
    """One call of the model: a batch for each local replica. A step takes any number of them."""

    batches: list[Batch]  # empty where this process has no share of the step
    activations: str
    ends_step: bool


def as_part(item: Item, config: Config, step: int = 0) -> Part:
    graph, train = item.graph, config.train
    if item.classes is not None:
        labels, weights = np.maximum(item.classes, 0), np.ones(graph.n_nodes, np.float32)
    else:
        labels = np.zeros(graph.n_edges, bool) if graph.labels is None else graph.labels
        weights = np.where(
            labels, np.float32(train.true_edge_weight), np.float32(train.fake_edge_weight)
        )
        weights *= graph.edge_columns.get("weight", 1)
        if item.pt is not None:
            weights[labels & (item.pt[graph.receivers] < train.low_pt)] *= train.low_pt_weight
    if item.owned is not None:
        weights *= item.owned
    keys = np.arange(graph.n_nodes) if item.node_rows is None else item.node_rows
    if config.model.dropout:
        rng = np.random.default_rng([train.seed, step, item.event, 1])
        keys = rng.integers(2**32, size=keys.max(initial=0) + 1)[keys]
    return Part(graph, labels, weights, keys, item.owned, item.degrees, item.drawn_by)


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
    read, inputs = ItemReader(config, schedule.work), schedule.memory.footprint.inputs

    def part(item: int, step: int) -> Part:
        found = read(item, step // schedule.steps_per_epoch)
        return as_part(augmented(found, config, inputs, step), config, step)

    for step in range(first, schedule.total_steps):
        rounds = list(itertools.zip_longest(*schedule.shares(step, replicas), fillvalue=[]))
        if not rounds:
            yield Round([], "keep", True)
        for number, batches in enumerate(rounds, 1):
            yield _round(
                [[part(item, step) for item in batch] for batch in batches],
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
