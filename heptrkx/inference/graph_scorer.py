"""Scoring one graph after another, each of which is in memory and in no store."""

import logging
from dataclasses import replace

import numpy as np

from heptrkx.errors import InputError, about
from heptrkx.event.graph import EventGraph
from heptrkx.inference.predictor import Predictor
from heptrkx.loading.batch import Layout, assemble_for_replicas
from heptrkx.loading.scoring_cuts import pieces_that_fit
from heptrkx.loading.splitting import Splitter
from heptrkx.loading.subgraph import Subgraph
from heptrkx.planning.ladder import Shape
from heptrkx.planning.memory import MemoryPlan
from heptrkx.specs.memory import SCORING

log = logging.getLogger(__name__)

_ROOM = 1.25  # that a static shape leaves for later graphs, since each shape is compiled
_BYTES_A_HIT, _BYTES_AN_EDGE = 600, 120  # measured, with what reading leaves in the allocator
_LEAST_FOR_PIECES = 50_000_000  # bytes; smaller pieces would be mostly halo


class GraphScorer:
    def __init__(self, predictor: Predictor, halo: int | None) -> None:
        """`halo` is data.halo, which only a model of unknown reach needs."""
        self._memory, self._replicas = predictor.memory, predictor.local_replicas
        self._footprint = footprint = predictor.memory.footprint
        self._halo = footprint.model.reach or halo
        self._layout = Layout.of(footprint.signature, footprint.model.spec, graphs=1)
        self._score = predictor.scorer(self._layout, with_loss=False, all_outputs=True)
        self._shapes: list[Shape] = []
        self._has_split = self._has_warned = False

    def __call__(self, graph: EventGraph, event_hits: int) -> np.ndarray:
        """Return the logits of each of the model's K outputs, as [K, E] or [K, N, classes].

        A graph that is over the memory budget is scored in pieces, with the same result.
        """
        if not (shape := self._shape_of_logits(graph))[0]:
            return np.zeros((1, *shape), np.float32)
        memory = self._beside_the_event(graph, event_hits)
        if self._footprint.peak(graph.n_nodes, graph.n_edges, SCORING) <= memory.budget:
            logits = self._whole(graph)
        else:
            logits = self._in_pieces(graph, memory)
        if not np.isfinite(logits).all():
            raise InputError(f"the model's scores of {graph.name} are not finite")
        return logits

    def _shape_of_logits(self, graph: EventGraph) -> tuple[int, ...]:
        classes = self._footprint.signature.node_outputs
        return (graph.n_nodes, classes) if classes else (graph.n_edges,)

    def _beside_the_event(self, graph: EventGraph, event_hits: int) -> MemoryPlan:
        """What is left for the network, while the host holds the event's hits and its graph."""
        memory = self._memory
        if not self._footprint.on_host:
            return memory
        held = _BYTES_A_HIT * event_hits + _BYTES_AN_EDGE * graph.n_edges
        least = int(self._footprint.peak(0, 0, SCORING)) + _LEAST_FOR_PIECES
        if held > _LEAST_FOR_PIECES and memory.budget - held < least and not self._has_warned:
            self._has_warned = True
            log.warning(
                "the %d hits of %s leave too little of runtime.memory_budget=%.0fMB for the "
                "network, so the process may take up to about %.0f MB",
                *(event_hits, graph.name, memory.budget / 1e6, (least + held) / 1e6),
            )
        return replace(memory, budget=max(memory.budget - held, min(least, memory.budget)))

    def _in_pieces(self, graph: EventGraph, memory: MemoryPlan) -> np.ndarray:
        problem = (
            f"{graph.name} has {graph.n_edges:,} edges, too many to score whole in "
            f"runtime.memory_budget={self._memory.budget / 1e6:.0f}MB"
        )
        if self._halo is None:
            raise InputError(f"{problem}, and splitting it needs data.halo")
        on_nodes = self._layout.on_nodes
        splitter = Splitter(graph, self._footprint.signature.coordinates, self._halo, on_nodes)
        with about(f"{problem}, and splitting fails"):
            pieces = pieces_that_fit(splitter, graph, memory)
        if not self._has_split:
            self._has_split = True
            log.info("%s, so such events are scored in sectors (%d here)", problem, len(pieces))
        logits = np.zeros(0)
        degrees = np.bincount(np.append(graph.senders, graph.receivers), None, graph.n_nodes)
        for piece in pieces:
            part, nodes, edges, owned = splitter.cut(piece)
            own = self._whole(part, degrees[nodes])
            if not logits.size:
                logits = np.zeros((len(own), *self._shape_of_logits(graph)), np.float32)
            logits[:, (nodes if on_nodes else edges)[owned]] = own[:, owned]
        return logits

    def _whole(self, graph: EventGraph, degrees: np.ndarray | None = None) -> np.ndarray:
        sizes = graph.n_nodes, graph.n_edges
        no_targets = np.zeros(self._shape_of_logits(graph)[0], np.float32)
        if self._footprint.engine.static_shapes and not any(x.holds(*sizes) for x in self._shapes):
            self._shapes.append(Shape(*(int(size * _ROOM) + 1 for size in sizes)))
        idle: list[list[Subgraph]] = [[]] * (self._replicas - 1)
        each = [[Subgraph(graph, no_targets, no_targets, degrees=degrees)], *idle]
        batches = self._score.send(assemble_for_replicas(each, self._layout, self._shapes)[0])
        return self._score(batches)[0].logits[:, : len(no_targets)]
