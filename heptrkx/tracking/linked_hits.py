"""An event's hits and edges, ready to be made into tracks at any cut."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import logit

from heptrkx.data.indexing import order_by
from heptrkx.graph import EventGraph, Signature
from heptrkx.settings.sections import TrackSettings
from heptrkx.tracking.builders import build_tracks
from heptrkx.tracking.sensors import Sensors


class LinkedHits(ABC):
    def __init__(self, n_hits: int, ends: np.ndarray, signature: Signature) -> None:
        self.n_hits, self.ends = n_hits, ends
        self.position: np.ndarray | None = None  # [3, N] r, phi and z
        self._order: np.ndarray | None = None  # the hits from the inside out, or by their depth
        self._depth: np.ndarray | None = None
        self._short_step = signature.geometry.short_step if signature.geometry else 0.0
        if signature.coordinates or (signature.turns_edges and not signature.node_outputs):
            features = self.features()
            keys = features.T[list(signature.ordering_columns)]
            if signature.coordinates:
                self.position = signature.coordinates.of(features)
                keys = self.position[[0, 2, 1]]
                if geometry := signature.geometry:
                    self._depth = geometry.depth(geometry.local(self.position))
                    keys = np.vstack([self._depth, keys])
            self._order = order_by(*keys)

    def ranks(self) -> np.ndarray:
        """[N] each hit's place in the order that tracks run in."""
        rank = np.arange(self.n_hits)
        if self._order is not None:
            rank[self._order] = np.arange(self.n_hits)
        return rank

    @abstractmethod
    def features(self) -> np.ndarray:
        """[N, F] of the hits."""

    @abstractmethod
    def column(self, name: str) -> np.ndarray | None:
        """A named column of the hits, if they have it."""

    def tracks(self, logits: np.ndarray, cut: float, settings: TrackSettings) -> np.ndarray:
        """[N] track ids. They are built over the hits' ranks, so that they run outwards and no
        tie is broken by how the file ordered its hits or wrote its edges."""
        above = logits > logit(cut)
        if self._order is None:
            return build_tracks(self.n_hits, self.ends[:, above], logits[above], settings)
        rank, sensors = self.ranks(), None
        if self.position is not None:
            ids = self.column("layer"), self.column("module_id")
            sensors = Sensors(self.position, *ids, self._depth).take(self._order)
        if self._short_step > settings.overlap:
            settings = settings.model_copy(update={"overlap": self._short_step})
        one, other = rank[self.ends[:, above]]
        ends = np.stack([np.minimum(one, other), np.maximum(one, other)])
        return build_tracks(self.n_hits, ends, logits[above], settings, sensors)[rank]


class LinkedGraph(LinkedHits):
    """Of a graph in memory."""

    def __init__(self, graph: EventGraph, signature: Signature) -> None:
        self._graph = graph
        super().__init__(graph.n_nodes, np.stack([graph.senders, graph.receivers]), signature)

    def features(self) -> np.ndarray:
        return self._graph.nodes

    def column(self, name: str) -> np.ndarray | None:
        return self._graph.node_columns.get(name)
