"""True segments: pairs of a particle's hits on layers that it crossed one after the other."""

import numpy as np

from heptrkx.data.geometry import Hits
from heptrkx.data.hits.raw_event import NO_LAYER, RawEvent


def crossings(hits: Hits, particle: np.ndarray, vz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Particles' hits, grouped by layer in order of flight, and where each group starts.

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
    """[2, T] inner and outer hits."""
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


def is_target(event: RawEvent, pt_target: float | None) -> np.ndarray:
    """bool [P]. With no target, or where the truth has no momenta, every particle is one."""
    assert event.particles is not None
    if pt_target is None or "pt" not in event.particles:
        return np.ones(len(event.particles["vz"]), bool)
    return event.particles["pt"] >= pt_target
