"""Drawing the neighbourhood of some seeds from a graph, through any kind of store.

A node's neighbours are the other ends of its edges, in and out. Each node that a hop reaches for
the first time draws from its edges once, uniformly and without replacement.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heptrkx.data.store import paths
from heptrkx.data.store.reader import Store
from heptrkx.errors import InputError

ALL = -1  # the fanout that takes every neighbour


class Sample(NamedTuple):
    """A subgraph. An edge that both its ends drew, or that is also a seed, is listed each time."""

    nodes: np.ndarray  # [N] rows in the graph, the seeds' first
    edges: np.ndarray  # [E] rows in the graph, the seeds first
    ends: np.ndarray  # int32 [2, E] receivers and senders, as places in `nodes`
    drawn_by: np.ndarray  # bool [2, E]: whether the receiver, or the sender, drew the edge

    def merged(self, seeds: int) -> "Sample":
        """With each edge once. The first `seeds` edges keep their places."""
        _, first, which = np.unique(self.edges, return_index=True, return_inverse=True)
        drawn_by = np.zeros((2, len(first)), bool)
        for end in (0, 1):
            drawn_by[end, which[self.drawn_by[end]]] = True
        order = np.concatenate([which[:seeds], np.flatnonzero(first >= seeds)])
        kept = first[order]
        return Sample(self.nodes, self.edges[kept], self.ends[:, kept], drawn_by[:, order])


def sample(
    store: Store,
    graph_id: int,
    seeds: np.ndarray,
    of_edges: bool,
    fanout: Sequence[int],
    rng: np.random.Generator,
) -> Sample:
    """`seeds` are distinct rows of the graph's edges or nodes."""
    numbering = _Numbering(store, graph_id)
    edges, ends, drawn_by = [np.empty(0, np.int32)], [np.empty((2, 0), np.int32)], [(0, 0)]
    if of_edges:
        both = [store.gather(end, graph_id, seeds) for end in (paths.RECEIVERS, paths.SENDERS)]
        edges[0], ends[0] = seeds, numbering.places(np.concatenate(both)).reshape(2, -1)
    else:
        numbering.places(seeds)
    for most in fanout:
        frontier = numbering.by_hop[-1]
        first = numbering.count - len(frontier)
        incoming, outgoing = (
            store.gather(way, graph_id, frontier) for way in (paths.INCOMING, paths.OUTGOING)
        )
        drawer, pick = draw(incoming[:, 1] + outgoing[:, 1], most, rng)
        pick -= incoming[:, 1].take(drawer)  # a node's incoming edges are now the negative picks
        inward, outward = np.flatnonzero(pick < 0), np.flatnonzero(pick >= 0)
        receiver, sender = drawer.take(inward), drawer.take(outward)
        rows_in = incoming.sum(axis=1, dtype=np.int32).take(receiver) + pick.take(inward)
        rows_out = store.gather(
            paths.BY_SENDER, graph_id, outgoing[:, 0].take(sender) + pick.take(outward)
        )
        others = [
            store.gather(paths.SENDERS, graph_id, rows_in),
            store.gather(paths.RECEIVERS, graph_id, rows_out),
        ]
        places = numbering.places(np.concatenate(others))
        edges += [rows_in, rows_out]
        ends += [
            np.stack([receiver + first, places[: len(inward)]]),
            np.stack([places[len(inward) :], sender + first]),
        ]
        drawn_by += [(1, 0), (0, 1)]
    flags = np.repeat(np.array(drawn_by, bool).T, list(map(len, edges)), axis=1)
    return Sample(np.concatenate(numbering.by_hop), np.concatenate(edges), np.hstack(ends), flags)


def draw(degrees: np.ndarray, most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Up to `most` different numbers below each degree: whose each is, and the number."""
    crowded = degrees > most if most != ALL else np.zeros(len(degrees), bool)
    counts = np.where(crowded, 0, degrees)
    owner = np.repeat(np.arange(len(degrees), dtype=np.int32), counts)
    pick = np.arange(len(owner), dtype=np.int32)
    pick -= (np.cumsum(counts, dtype=np.int32) - counts).take(owner)
    if not crowded.any():
        return owner, pick
    # Floyd's algorithm, for all crowded nodes at once: each turn widens the range by one, and a
    # number that was drawn before is replaced by the new top of the range.
    nodes = np.flatnonzero(crowded).astype(np.int32)
    top = degrees[nodes] - most
    picks = np.empty((most, len(nodes)), np.int32)
    for turn in range(most):
        picks[turn] = rng.random(len(nodes)) * (top + 1)
        np.copyto(picks[turn], top, where=(picks[:turn] == picks[turn]).any(axis=0))
        top += 1
    return np.concatenate([owner, np.repeat(nodes, most)]), np.concatenate([pick, picks.T.ravel()])


class _Numbering:
    """Gives nodes their places in a sample, in the order of the hops that reach them."""

    def __init__(self, store: Store, graph_id: int) -> None:
        self._where = store.describe(graph_id)
        # Place plus one. Only the pages that are touched take memory.
        self._known = np.zeros(store.count("nodes", graph_id), np.int32)
        self.by_hop: list[np.ndarray] = []  # the nodes that each call met first
        self.count = 0

    def places(self, nodes: np.ndarray) -> np.ndarray:
        if len(nodes) and not 0 <= nodes.min() <= nodes.max() < len(self._known):
            raise InputError(f"{self._where}: is damaged: an edge ends at a node that it lacks")
        new = nodes[self._known.take(nodes) == 0]
        # Of a node's several entries one is written last, and that one stands for it.
        marks = np.arange(len(new), dtype=np.int32)
        self._known[new] = marks
        new = new[self._known.take(new) == marks]
        self._known[new] = np.arange(self.count + 1, self.count + 1 + len(new), dtype=np.int32)
        self.by_hop.append(new)
        self.count += len(new)
        return self._known.take(nodes) - 1
