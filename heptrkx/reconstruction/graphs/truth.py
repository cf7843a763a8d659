"""What truth says of a graph: its true segments, and how much of each particle it could hold."""

import numpy as np

from heptrkx.data.indexing import chained, components
from heptrkx.event.hits import NO_LAYER, Hits
from heptrkx.event.truth import Truth

# The steps of a search after which a table of particles may have a column `after_<step>`.
STEPS = ("layer_pairs", "pair_windows", "triplet_windows", "neighbours")


def crossings(hits: Hits, particle: np.ndarray, vz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Group particles' hits by layer, in order of flight. Return them, and each group's start.

    `particle` [N] is each hit's row of `vz`, or -1. Overlapping sensors put several in a group.
    Hits without a layer are a group each.
    """
    rows = np.flatnonzero(particle >= 0)
    distance = np.hypot(hits.r[rows], hits.z[rows] - vz[particle[rows]])
    order = np.lexsort((distance, hits.layer[rows], particle[rows]))
    rows, distance = rows[order], distance[order]
    fresh = _changes(particle[rows]) | _changes(hits.layer[rows]) | (hits.layer[rows] == NO_LAYER)
    group = np.cumsum(fresh) - 1
    order = np.lexsort((group, distance[fresh][group], particle[rows]))
    return rows[order], np.flatnonzero(_changes(group[order]))


def true_segments(hits: Hits, particle: np.ndarray, vz: np.ndarray) -> np.ndarray:
    """Return [2, T] the pairs of a particle's hits on layers that it crossed in turn."""
    rows, starts = crossings(hits, particle, vz)
    sizes = np.diff(starts, append=len(rows))
    inner = np.flatnonzero(particle[rows[starts[:-1]]] == particle[rows[starts[1:]]])
    pairs = sizes[inner] * sizes[inner + 1]
    within = np.arange(pairs.sum()) - np.repeat(np.cumsum(pairs) - pairs, pairs)
    inner = np.repeat(inner, pairs)
    first, second = np.divmod(within, sizes[inner + 1])
    return np.stack([rows[starts[inner] + first], rows[starts[inner + 1] + second]])


def _changes(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[True], values[1:] != values[:-1]])[: len(values)]


def particle_table(hits: Hits, truth: Truth, is_counted: np.ndarray) -> dict[str, np.ndarray]:
    """Add to the particles how many layers each crosses, among the hits that `is_counted` marks.

    Every particle stays, whatever a graph holds of it, so that metrics count those losses too.
    """
    count, (own, particle) = truth.n_particles, truth.links()
    counted = np.where(is_counted[own], particle, -1)
    rows, starts = crossings(hits.take(own), counted, truth.particles["vz"])
    table = {"hits": np.bincount(particle[rows[starts]], minlength=count)}
    table["all_hits"] = truth.hit_counts()
    if truth.weight is not None:
        table["weight"] = np.bincount(truth.particle_rows + 1, truth.weight, count + 1)[1:].astype(
            float
        )
    return {**truth.particles, **table}


def largest_pieces(edges: np.ndarray, truth: Truth) -> np.ndarray:
    """Return the most hits of each particle that [2, E] edges between its own hits connect."""
    hit, particle = truth.links()
    places = np.stack([np.arange(len(hit)), hit])  # from each link to its hit
    pairs = chained(chained(places, edges)[[0, 2]], places[::-1])[[0, 2]]
    piece = components(pairs[:, particle[pairs[0]] == particle[pairs[1]]], len(hit))
    largest = np.zeros(truth.n_particles, int)
    np.maximum.at(largest, particle, np.bincount(piece)[piece])
    return largest
