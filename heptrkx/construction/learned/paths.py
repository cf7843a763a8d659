"""The order in which particles left their hits. Only fitting and evaluation use this."""

from typing import NamedTuple

import numpy as np

from heptrkx.data.indexing import chained

FEWEST_HITS = 3  # a particle with fewer has no triplet, and so cannot be found
SHORT = 0.15  # of the usual step: a second hit so near is on a module that overlaps the first
_MOST_IN_A_CROSSING = 4


class Paths(NamedTuple):
    """Particles' hits, one particle after another, and each from one of its ends to the other."""

    hits: np.ndarray  # [H]
    goes_on: np.ndarray  # bool [H - 1]: whether the next is the same particle's

    def segments(self) -> np.ndarray:
        """[2, S]"""
        return np.stack([self.hits[:-1], self.hits[1:]])[:, self.goes_on]

    def triplets(self) -> np.ndarray:
        """[3, T]"""
        whole = self.goes_on[:-1] & self.goes_on[1:]
        return np.stack([self.hits[:-2], self.hits[1:-1], self.hits[2:]])[:, whole]

    def links(self, points: np.ndarray, step: float) -> np.ndarray:
        """[2, L] the segments, and the pairs that pass over a hit on an overlapping module."""
        is_long = np.linalg.norm(np.diff(points[self.hits], axis=0), axis=1) > SHORT * step
        crossing = np.cumsum(np.append(0, is_long + 2 * ~self.goes_on))[: len(self.hits)]
        few = np.bincount(crossing)[crossing] <= _MOST_IN_A_CROSSING
        hits, crossing = self.hits[few], crossing[few]
        across = chained(np.stack([hits, crossing + 1]), np.stack([crossing, hits]))[[0, 2]]
        return np.unique(np.hstack([self.segments(), across]), axis=1)


def paths_of(points: np.ndarray, particle: np.ndarray) -> Paths:
    """In order along the line between each particle's two furthest hits, so by no coordinate.

    `points` is [N, 3], and `particle` [N] is from 0, or -1.
    """
    hits = np.flatnonzero(particle >= 0)
    hits = hits[np.bincount(particle[hits])[particle[hits]] >= FEWEST_HITS]
    hits = hits[np.argsort(particle[hits], kind="stable")]
    _, starts, own, sizes = np.unique(particle[hits], True, True, True)
    at = points[hits]

    def furthest_from(centres: np.ndarray) -> np.ndarray:
        order = np.lexsort((-np.linalg.norm(at - centres[own], axis=1), own))
        return at[order[starts]]

    sums = np.transpose([np.bincount(own, column, len(sizes)) for column in at.T])
    one_end = furthest_from(sums / sizes[:, None])
    along = (at * (furthest_from(one_end) - one_end)[own]).sum(axis=1)
    return Paths(hits[np.lexsort((along, own))], np.diff(own) == 0)
