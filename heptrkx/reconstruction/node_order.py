"""The order in which tracks run through a graph's nodes."""

from typing import NamedTuple

import numpy as np

from heptrkx.data.indexing import order_by
from heptrkx.event.graph import EventGraph, Signature


class NodeOrder(NamedTuple):
    """Tracks are built in this order, so no tie is broken by how a file listed hits or edges."""

    nodes: np.ndarray  # [N] from the inside out, or by their depth in a fitted geometry
    is_known: bool = False  # if not, the nodes and the edges' directions stay as they are given
    position: np.ndarray | None = None  # [3, N] r, phi and z, in this order
    depth: np.ndarray | None = None  # [N] likewise; it is r in a barrel
    short_step: float = 0.0  # mm within which a track's hits are known to be one crossing

    @classmethod
    def of(cls, graph: EventGraph, signature: Signature) -> "NodeOrder":
        if not signature.coordinates:
            if signature.turns_edges and not signature.node_outputs:
                return cls(order_by(*graph.nodes.T[list(signature.ordering_columns)]), True)
            return cls(np.arange(graph.n_nodes))
        r, phi, z = position = signature.coordinates.of(graph.nodes)
        geometry = signature.geometry
        depth = geometry.depth(geometry.local(position)) if geometry else r
        nodes, short_step = order_by(depth, r, z, phi), geometry.short_step if geometry else 0
        return cls(nodes, True, position[:, nodes], depth[nodes], short_step)
