"""The order in which particles left their hits. Only fitting and evaluation use this."""

from typing import NamedTuple

import numpy as np

from heptrkx.data.indexing import chained

FEWEST_HITS = 3  # a particle with fewer has no triplet, and so cannot be found
_MOST_IN_A_CROSSING = 6


class Paths(NamedTuple):
    """Particles' hits, one particle after another, and each from one of its ends to the other.

    Where modules overlap or have two sides, a particle leaves several hits close together. Those
    are one crossing.
    """

    hits: np.ndarray  # [H]
    owner: np.ndarray  # [H] rising
    steps: np.ndarray  # [H] mm from the particle's last hit, and infinite for its first

    def triplets(self, short: float) -> np.ndarray:
        """[3, T] the first hits of three crossings in turn."""
        hits, owner = self.hits[self.steps > short], self.owner[self.steps > short]
        return np.stack([hits[:-2], hits[1:-1], hits[2:]])[:, owner[:-2] == owner[2:]]

    def segments(self, short: float) -> np.ndarray:
        """[2, S] from each hit of a crossing to each of the next, for particles with a triplet."""
        crossing = np.cumsum(self.steps > short) + self.owner
        wanted = np.bincount(self.owner, self.steps > short)[self.owner] >= FEWEST_HITS
        wanted &= np.bincount(crossing)[crossing] <= _MOST_IN_A_CROSSING
        hits, crossing = self.hits[wanted], crossing[wanted]
        return chained(np.stack([hits, crossing + 1]), np.stack([crossing, hits]))[[0, 2]]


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
    hits, steps = hits[np.lexsort((along, own))], np.zeros(len(hits))
    steps[1:] = np.linalg.norm(np.diff(points[hits], axis=0), axis=1)
    steps[starts] = np.inf
    return Paths(hits, own, steps)
