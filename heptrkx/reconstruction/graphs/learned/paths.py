"""The order in which particles left their hits. Only fitting and evaluation use this."""

from typing import NamedTuple

import numpy as np

from heptrkx.data.geometry_fit import turns
from heptrkx.data.indexing import chained

FEWEST_HITS = 3  # a particle with fewer has no triplet, and so cannot be found
_MOST_IN_A_CROSSING = 6
_SHARPEST = 0.75  # the change of a unit direction at a hit, which is 44 degrees


class Paths(NamedTuple):
    """Particles' hits, one particle after another, and each from one of its ends to the other.

    Where modules overlap or have two sides, a particle leaves several hits close together. Those
    are one crossing.
    """

    hits: np.ndarray  # [H]
    owner: np.ndarray  # [H] rising
    points: np.ndarray  # [H, 3]

    def steps(self) -> np.ndarray:
        """Return [H] each hit's distance from its particle's previous hit, or infinity."""
        steps = np.linalg.norm(np.diff(self.points, axis=0, prepend=np.nan), axis=1)
        return np.where(np.diff(self.owner, prepend=-1) > 0, np.inf, steps)

    def triplets(self, short: float) -> np.ndarray:
        """Return [3, T] the first hits of every three crossings that follow each other."""
        return self.hits[self._triplets(short)]

    def segments(self, short: float) -> np.ndarray:
        """Return [2, S] the pairs from each hit of a crossing to each hit of the next.

        Those that are in no triplet are left out, and so are those where a particle curls so
        tightly that the order of its hits is unknown.
        """
        crossing, triplets = np.cumsum(self.steps() > short), self._triplets(short)
        smooth = np.linalg.norm(turns(self.points[triplets]), axis=1) < _SHARPEST
        few = np.bincount(crossing)[crossing] <= _MOST_IN_A_CROSSING
        starts = few & np.isin(crossing, crossing[triplets[:2, smooth]])
        earlier, later = np.stack([self.hits, crossing + 1]), np.stack([crossing, self.hits])
        return chained(earlier[:, starts], later[:, few])[[0, 2]]

    def _triplets(self, short: float) -> np.ndarray:
        first = np.flatnonzero(self.steps() > short)
        triplets = np.stack([first[:-2], first[1:-1], first[2:]])
        return triplets[:, self.owner[triplets[0]] == self.owner[triplets[2]]]


def paths_of(points: np.ndarray, particle: np.ndarray) -> Paths:
    """Order each particle's hits along the line between its two furthest, and by no coordinate.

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
    hits = hits[np.lexsort((along, own))]
    return Paths(hits, own, points[hits])
