"""The one value that passes from each stage of the chain to the next."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from heptrkx.data.survey import Survey
from heptrkx.event.detector import Detector
from heptrkx.event.graph import EventGraph, Signature
from heptrkx.event.hits import NO_LAYER, Hits
from heptrkx.event.tracks import Tracks
from heptrkx.reconstruction.follower import Follower
from heptrkx.reconstruction.hit_table import HitTable
from heptrkx.reconstruction.node_order import NodeOrder
from heptrkx.reconstruction.track_fitter import TrackFitter

_NONE = np.zeros(0, int)


class Search(NamedTuple):
    """What one pass did, in rows of the hit table."""

    searched: np.ndarray  # bool, for each row
    found: np.ndarray = _NONE  # the triplets that it kept, as `heptrkx_triplet`
    pairs: np.ndarray = _NONE  # [2, P] the pairs that it found, if it lists them


@dataclass(frozen=True, eq=False)
class Findings:
    """All that is known of an event so far. A field is empty until a stage has filled it."""

    hits: Hits
    detector: Detector
    free: np.ndarray  # bool [N] the hits that a later pass may use
    tracks: Tracks
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # for the log, of what was done to the hits
    table: HitTable = field(default_factory=lambda: HitTable(_NONE, _NONE))
    searches: tuple[Search, ...] = ()  # of each pass
    embedded: Any = None  # the hit table in the embedding, for the passes of `learned`
    follower: Follower | None = None  # with the claims so far, if seeds are followed
    graph: EventGraph = EventGraph(np.zeros((0, 1)), _NONE, _NONE)  # noqa: RUF009
    graph_hits: np.ndarray = field(default_factory=_NONE.copy)  # the hit that each node is
    find_order: Callable[[], NodeOrder] = lambda: NodeOrder(_NONE)
    # [K, E] the logits of each of the network's outputs, of which the last is its result.
    outputs: np.ndarray = field(default_factory=lambda: np.zeros((1, 0)))
    fitter: TrackFitter | None = None  # without one, tracks are neither fitted nor scored

    @classmethod
    def start(cls, hits: Hits, detector: Detector) -> "Findings":
        return cls(hits, detector, np.ones(len(hits), bool), Tracks(len(hits)))

    @classmethod
    def of_graph(cls, graph: EventGraph, signature: Signature, logits: np.ndarray) -> "Findings":
        """Enter the chain with a graph that has been built and scored already."""
        rows, ids = np.arange(graph.n_nodes), graph.node_columns
        frame, layer = signature.coordinates, ids.get("layer", np.full(len(rows), NO_LAYER))
        r, phi, z = frame.of(graph.nodes) if frame else np.full((3, len(rows)), np.nan)
        hits = Hits(r, phi, z, layer, rows, ids.get("module_id"), name=graph.name)
        findings = cls.start(hits, Detector(geometry=signature.geometry))
        return replace(findings, graph=graph, graph_hits=rows).scored(signature, logits[None])

    @property
    def logits(self) -> np.ndarray:
        return self.outputs[-1]

    @property
    def order(self) -> NodeOrder:
        """Of the graph's nodes. It is found once, and only if tracks are built."""
        return self.find_order()

    @property
    def searchable(self) -> np.ndarray:
        """Marks the rows of the hit table that the next pass may use."""
        return self.table.is_original & self.free[self.table.rows]

    def scored(self, signature: Signature, outputs: np.ndarray) -> "Findings":
        find_order = functools.cache(functools.partial(NodeOrder.of, self.graph, signature))
        return replace(self, find_order=find_order, outputs=outputs)

    def survey(self) -> Survey:
        """Count the hits that were searched, and those on unknown layers."""
        searched = self.table.rows[self.table.is_original]
        return Survey.of(self.hits, searched, self.detector.on_unknown_layers(self.hits))


Stage = Callable[[Findings], Findings]


class Pass(NamedTuple):
    """One attempt at the hits that are still free."""

    name: str
    stages: Sequence[Stage]
