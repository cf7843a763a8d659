"""One event's hits and edges: a graph, or its sectors joined again by their hit ids."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import logit

from heptrkx.data.dataset import Dataset
from heptrkx.data.store import paths
from heptrkx.graph import Coordinates
from heptrkx.settings.sections import TrackSettings
from heptrkx.tracking.builders import build_tracks


class Event:
    def __init__(
        self, dataset: Dataset, graph_ids: Sequence[int], coordinates: Coordinates | None
    ) -> None:
        self.dataset, self.graph_ids = dataset, graph_ids
        self.n_hits = int(dataset.n_nodes[graph_ids[0]])
        self.hits = [np.arange(self.n_hits)]  # for each graph, the hit that each node is
        if len(graph_ids) > 1:
            ids = [dataset.rows(paths.HIT_ID, graph_id) for graph_id in graph_ids]
            distinct = np.unique(np.concatenate(ids))
            self.n_hits, self.hits = len(distinct), [np.searchsorted(distinct, own) for own in ids]
        self.ends = np.hstack(
            [
                hits[
                    np.stack(
                        [dataset.rows(end, graph_id) for end in (paths.SENDERS, paths.RECEIVERS)]
                    )
                ]
                for graph_id, hits in zip(graph_ids, self.hits, strict=True)
            ]
        )
        self.position: np.ndarray | None = None  # [3, N] r, phi and z
        if coordinates:
            nodes = self._by_hit(lambda graph_id: dataset.rows(paths.NODE_FEATURES, graph_id))
            assert nodes is not None
            self.position = coordinates.of(nodes)

    def column(self, name: str) -> np.ndarray | None:
        return self._by_hit(lambda graph_id: self.dataset.column("nodes", name, graph_id))

    def particle_column(self, name: str) -> np.ndarray | None:
        return self.dataset.particle_column(name, self.graph_ids)

    def labels(self) -> np.ndarray:
        return np.concatenate(
            [self.dataset.rows(paths.LABELS, graph_id) for graph_id in self.graph_ids]
        )

    def tracks(self, logits: np.ndarray, cut: float, settings: TrackSettings) -> np.ndarray:
        """[N] track ids. Files list an edge either way round, but tracks run to larger r."""
        above = logits > logit(cut)
        ends = self.ends[:, above]
        if self.position is not None:
            ends = np.where(np.greater(*self.position[0][ends]), ends[::-1], ends)
        return build_tracks(self.n_hits, ends, logits[above], settings)

    def _by_hit(self, read: Callable[[int], np.ndarray | None]) -> np.ndarray | None:
        joined = None
        for graph_id, hits in zip(self.graph_ids, self.hits, strict=True):
            if (values := read(graph_id)) is None:
                return None
            if joined is None:
                joined = np.zeros((self.n_hits, *values.shape[1:]), values.dtype)
            joined[hits] = values
        return joined
