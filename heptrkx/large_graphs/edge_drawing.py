"""The arithmetic of one hop of sampling. A large hop is native, with the same results."""

from typing import NamedTuple

import numpy as np

from heptrkx.data.rows import threads
from heptrkx.system import native

ALL = -1  # the fanout that takes every neighbour

_NATIVE_EDGES = 20_000  # a smaller hop is not worth compiling for


class Drawn(NamedTuple):
    drawers: np.ndarray  # int32 [E] who drew each edge
    rows: np.ndarray  # int64 [E] in the order by receiver or, for an outgoing edge, by sender
    inward: int  # the incoming edges come first


def draw_edges(
    incoming: np.ndarray, outgoing: np.ndarray, most: int, rng: np.random.Generator
) -> Drawn:
    """Draw up to `most` edges a node. Both ranges are int64 [nodes, 2]: a first row and a count."""
    degrees = incoming[:, 1] + outgoing[:, 1]
    if (count := count_drawn(degrees, most)) >= _NATIVE_EDGES and native.is_available():
        is_crowded = _crowded(degrees, most)
        order, crowded = np.argsort(is_crowded, kind="stable"), int(is_crowded.sum())
        uniforms = rng.random(crowded * most)
        drawers, rows = np.empty(count, np.int32), np.empty(count, np.int64)
        given = incoming, outgoing, order, len(order), crowded, most, uniforms
        return Drawn(drawers, rows, native.call("draw_edges", *given, drawers, rows, threads()))
    drawers, picks = draw(degrees, most, rng)
    beyond = picks - incoming[drawers, 1]
    rows = np.where(beyond < 0, incoming[drawers, 0] + picks, outgoing[drawers, 0] + beyond)
    order = np.argsort(beyond >= 0, kind="stable")
    return Drawn(drawers[order], rows[order], int((beyond < 0).sum()))


def count_drawn(degrees: np.ndarray, most: int) -> int:
    return int((degrees if most == ALL else np.minimum(degrees, most)).sum())


def draw(degrees: np.ndarray, most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw up to `most` different numbers below each degree. Return their nodes, and them."""
    crowded = _crowded(degrees, most)
    counts = np.where(crowded, 0, degrees)
    owner = np.repeat(np.arange(len(degrees), dtype=np.int32), counts)
    pick = np.arange(len(owner)) - (np.cumsum(counts) - counts).take(owner)
    if not crowded.any():
        return owner, pick
    # Floyd's algorithm, for all crowded nodes at once: each turn widens the range by one, and a
    # number that was drawn before is replaced by the new top of the range.
    nodes = np.flatnonzero(crowded).astype(np.int32)
    top = degrees[nodes] - most
    picks = np.empty((most, len(nodes)), np.int64)
    for turn in range(most):
        picks[turn] = rng.random(len(nodes)) * (top + 1)
        np.copyto(picks[turn], top, where=(picks[:turn] == picks[turn]).any(axis=0))
        top += 1
    return np.concatenate([owner, np.repeat(nodes, most)]), np.concatenate([pick, picks.T.ravel()])


def number_nodes(known: np.ndarray, met: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Append the new nodes of `met` to the `known`, in the order of their last occurrence.

    Returns that list, and the place in it of each of `met`. All arrays are int32.
    """
    if len(met) >= _NATIVE_EDGES and native.is_available():
        nodes = np.concatenate([known, met], dtype=np.int32)
        bits = (len(nodes) * 5 // 4).bit_length()
        places, new = np.empty_like(nodes), np.empty(len(met), np.int32)
        given = nodes, len(known), len(nodes), places, new, np.zeros(1 << bits, np.uint64), bits
        added = native.call("number_nodes", *given)
        return np.concatenate([known, new[:added]]), places[len(known) :]
    nodes = np.concatenate([known, met[::-1]], dtype=np.int32)
    distinct, first, which = np.unique(nodes, return_index=True, return_inverse=True)
    order = np.argsort(np.where(first < len(known), first, 2 * len(nodes) - first))
    return distinct[order], np.argsort(order).astype(np.int32)[which[len(known) :][::-1]]


def _crowded(degrees: np.ndarray, most: int) -> np.ndarray:
    return degrees > most if most != ALL else np.zeros(len(degrees), bool)
