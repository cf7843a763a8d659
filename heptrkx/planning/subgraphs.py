"""Events as items of work: whole, in pieces, or as batches of seeds to sample around."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.graph import Coordinates
from heptrkx.loading.splitting import Sector
from heptrkx.tasks.nodes import NodeTargets


class Task(NamedTuple):
    """What is predicted: edges, or the nodes of one split (None is every node, labelled or not)."""

    nodes: NodeTargets | None = None
    part: str | None = None


@dataclass(frozen=True)
class Work:
    dataset: Dataset
    events: np.ndarray  # [events] rows of the dataset; in training, once for each batch of seeds
    starts: np.ndarray  # [events + 1] each event's first item
    n_nodes: np.ndarray  # [items]; an estimate for a sample
    n_edges: np.ndarray  # [items]
    sectors: dict[int, Sector]  # by item, for pieces
    coordinates: Coordinates | None
    halo: int
    task: Task = field(default_factory=Task)
    seeds: np.ndarray | None = None  # [items] which of its event's batches of seeds, or -1

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        events: np.ndarray,
        splits: dict[int, list[Sector]],
        coordinates: Coordinates | None,
        halo: int,
        task: Task,
    ) -> "Work":
        """`splits` has the sectors of those rows of the dataset that are split."""
        counts = np.ones(len(dataset), int)
        counts[list(splits)] = [len(sectors) for sectors in splits.values()]
        starts = np.concatenate([[0], np.cumsum(counts[events])])
        n_nodes, n_edges = (
            np.repeat(sizes[events], counts[events]) for sizes in (dataset.n_nodes, dataset.n_edges)
        )
        sectors = {}
        for at in np.flatnonzero(np.isin(events, list(splits))):
            for item, sector in enumerate(splits[events[at]], starts[at]):
                sectors[item], n_nodes[item], n_edges[item] = sector, sector.n_nodes, sector.n_edges
        return cls(dataset, events, starts, n_nodes, n_edges, sectors, coordinates, halo, task)

    def items(self, positions: Iterable[int] | np.ndarray) -> np.ndarray:
        """The items of the events at these places in `events`."""
        at = np.asarray(positions, int)
        counts = self.starts[at + 1] - self.starts[at]
        return np.repeat(self.starts[at] - np.cumsum(counts) + counts, counts) + np.arange(
            counts.sum()
        )

    def is_sample(self, item: int) -> bool:
        return self.seeds is not None and self.seeds[item] >= 0

    def event_of(self, item: int) -> int:
        return int(self.events[np.searchsorted(self.starts, item, side="right") - 1])

    def name_of(self, item: int) -> str:
        return self.dataset.names[self.event_of(item)]
