"""One collision's hits and edges: a graph, or its sectors joined again by their hit ids."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import logit

from heptrkx.data.dataset import Dataset, without_sector
from heptrkx.graph import Coordinates
from heptrkx.settings.sections import TrackSettings
from heptrkx.tracking.builders import build_tracks


def collisions(dataset: Dataset, events: np.ndarray) -> list[list[int]]:
    """Places in `events`, grouped by collision. Sectors without hit ids stay apart."""
    groups: dict[object, list[int]] = defaultdict(list)
    has_ids = dataset.has("nodes/columns/hit_id")
    seen: dict[str, int] = defaultdict(int)  # two sets of files may use the same names
    for at, event in enumerate(events.tolist()):
        name = dataset.names[event]
        whole = without_sector(name)
        seen[name] += 1
        groups[(whole, seen[name]) if whole != name and has_ids[event] else at].append(at)
    return list(groups.values())


class Collision:
    def __init__(
        self, dataset: Dataset, events: Sequence[int], coordinates: Coordinates | None
    ) -> None:
        self.dataset, self.events = dataset, events
        self.n_hits = int(dataset.n_nodes[events[0]])
        self.hits = [np.arange(self.n_hits)]  # for each graph, the hit that each node is
        if len(events) > 1:
            ids = [dataset.rows("nodes/columns/hit_id", event) for event in events]
            distinct = np.unique(np.concatenate(ids))
            self.n_hits, self.hits = len(distinct), [np.searchsorted(distinct, own) for own in ids]
        self.ends = np.hstack(
            [
                hits[
                    np.stack([dataset.rows(f"edges/{x}", event) for x in ("senders", "receivers")])
                ]
                for event, hits in zip(events, self.hits, strict=True)
            ]
        )
        self.position: np.ndarray | None = None  # [3, N] r, phi and z
        if coordinates:
            nodes = self._by_hit(lambda event: dataset.rows("nodes/features", event))
            assert nodes is not None
            self.position = coordinates.of(nodes)

    def column(self, name: str) -> np.ndarray | None:
        return self._by_hit(lambda event: self.dataset.column("nodes", name, event))

    def particle_column(self, name: str) -> np.ndarray | None:
        parts = [self.dataset.column("particles", name, event) for event in self.events]
        known = [part for part in parts if part is not None]
        return np.concatenate(known) if known else None

    def labels(self) -> np.ndarray:
        return np.concatenate([self.dataset.rows("edges/labels", event) for event in self.events])

    def tracks(self, logits: np.ndarray, cut: float, settings: TrackSettings) -> np.ndarray:
        """[N] track ids. Files list an edge either way round, but tracks run to larger r."""
        above = logits > logit(cut)
        ends = self.ends[:, above]
        if self.position is not None:
            ends = np.where(np.greater(*self.position[0][ends]), ends[::-1], ends)
        return build_tracks(self.n_hits, ends, logits[above], settings)

    def _by_hit(self, read: Callable[[int], np.ndarray | None]) -> np.ndarray | None:
        joined = None
        for event, hits in zip(self.events, self.hits, strict=True):
            if (values := read(event)) is None:
                return None
            if joined is None:
                joined = np.zeros((self.n_hits, *values.shape[1:]), values.dtype)
            joined[hits] = values
        return joined
