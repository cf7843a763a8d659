"""Dividing an oversize event into sectors, each with a halo of context around the edges it owns.

An edge belongs to the sector that holds its receiver; for a node task the sector owns its nodes.
The halo is counted in hops along edges, so it reaches across phi = ±pi as it does anywhere else.
"""

from dataclasses import dataclass

import numpy as np

from heptrkx.construction.pairing import pseudorapidity
from heptrkx.errors import InputError
from heptrkx.graph import Coordinates, EventGraph

# Pieces that add up to more than this many times their event cost more than a user would want.
_MAX_OVERLAP = 32


@dataclass(frozen=True)
class Sector:
    """Nodes whose place in the event's order along each axis is in [low, high)."""

    low: tuple[int, ...]
    high: tuple[int, ...]
    n_nodes: int  # with the halo
    n_edges: int


class Splitter:
    """Sectors of one event: in phi and eta, or along a bandwidth-reducing order without them."""

    def __init__(
        self, graph: EventGraph, coordinates: Coordinates | None, halo: int, of_nodes: bool = False
    ) -> None:
        self._graph, self._halo, self._of_nodes = graph, halo, of_nodes
        # The node that places each thing that a sector can own.
        self._anchors = np.arange(graph.n_nodes) if of_nodes else graph.receivers
        self._places = np.stack([np.argsort(order) for order in _orders(graph, coordinates)])

    def divide(self, max_nodes: float, max_edges: float) -> list[Sector]:
        """Halve sectors, by their edges, until each is within the limits with its halo."""

        def excess(sector: Sector) -> float:
            return max(sector.n_nodes / max_nodes, sector.n_edges / max_edges)

        axes = len(self._places)
        pending, done = [self._sector((0,) * axes, (self._graph.n_nodes,) * axes)], []
        while pending:
            sector = pending.pop()
            if excess(sector) <= 1:
                done.append(sector)
                continue
            options = [halves for axis in range(axes) if (halves := self._halves(sector, axis))]
            total = sum(other.n_edges for other in (*pending, *done))
            if not options or total > _MAX_OVERLAP * self._graph.n_edges:
                raise InputError(
                    f"event {self._graph.name} cannot be split finely enough: with a halo of "
                    f"{self._halo} hops a piece still has {sector.n_nodes:,} nodes and "
                    f"{sector.n_edges:,} edges. Lower data.halo, or raise data.max_nodes "
                    "and data.max_edges."
                )
            pending += reversed(min(options, key=lambda halves: sum(map(excess, halves))))
        return done

    def piece(self, sector: Sector) -> tuple[EventGraph, np.ndarray, np.ndarray, np.ndarray]:
        """The sector's graph, its nodes' and edges' rows in the event, and which it owns."""
        owned = self._owned(sector.low, sector.high)
        nodes, edges = map(np.flatnonzero, self._with_halo(owned))
        mine = owned[nodes if self._of_nodes else edges]
        return self._graph.subgraph(nodes, edges), nodes, edges, mine

    def _owned(self, low: tuple[int, ...], high: tuple[int, ...]) -> np.ndarray:
        inside = (low <= self._places.T) & (high > self._places.T)
        return np.take(inside.all(axis=1), self._anchors)

    def _with_halo(self, owned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        senders, receivers = self._graph.senders, self._graph.receivers
        nodes, edges = np.zeros(self._graph.n_nodes, bool), owned
        if self._of_nodes:
            nodes, edges = owned.copy(), np.zeros(len(senders), bool)
        for hop in range(self._halo + 1):
            if hop:
                edges = nodes[senders] | nodes[receivers]
            nodes[senders[edges]] = nodes[receivers[edges]] = True
        return nodes, edges

    def _sector(self, low: tuple[int, ...], high: tuple[int, ...]) -> Sector:
        nodes, edges = self._with_halo(self._owned(low, high))
        return Sector(low, high, int(nodes.sum()), int(edges.sum()))

    def _halves(self, sector: Sector, axis: int) -> list[Sector]:
        places = self._places[axis][self._anchors[self._owned(sector.low, sector.high)]]
        if places.min() == places.max():
            return []
        cut = max(int(np.median(places)), int(places.min()) + 1)
        low, high = list(sector.low), list(sector.high)
        low[axis] = high[axis] = cut
        return [self._sector(sector.low, tuple(high)), self._sector(tuple(low), sector.high)]


def _orders(graph: EventGraph, coordinates: Coordinates | None) -> list[np.ndarray]:
    if coordinates is not None:
        r, phi, z = coordinates.of(graph.nodes)
        return [np.argsort(axis, kind="stable") for axis in (phi, pseudorapidity(r, z))]
    from scipy.sparse import csgraph, csr_array  # slow to import, and seldom needed

    links = (np.ones(graph.n_edges, bool), (graph.senders, graph.receivers))
    return [csgraph.reverse_cuthill_mckee(csr_array(links, shape=(graph.n_nodes,) * 2))]
