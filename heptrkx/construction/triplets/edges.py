"""From the triplets that the filters kept to the graph's edges, and to the hits used up."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

_SURE = 2.0  # a logit; the score is 0.88
_OF_BEST = ("bend", "impact", "kink")
EDGE_FEATURES = [
    *(
        f"of the triplets that {way} it, {what}"
        for way in ("start with", "end with")
        for what in (
            "the best logit in pass 1",
            "the best logit in pass 2",
            "the summed scores",
            "the curvature of the best",
            "the impact parameter of the best",
            "the kink of the best",
        )
    ),
    "how far the two best differ in curvature",
    "how far the two best differ in impact parameter",
]


def used_hits(found: np.ndarray, n_hits: int) -> np.ndarray:
    """bool [N]: those in two sure triplets that follow each other, so in a track of four."""
    sure = found["hits"][found["logit"] > _SURE]
    first, second = _keys(sure, n_hits)
    used = np.zeros(n_hits, bool)
    used[sure[np.isin(first, second) | np.isin(second, first)]] = True
    return used


def edges_of(
    passes: Sequence[np.ndarray], n_hits: int, cut: float
) -> tuple[np.ndarray, np.ndarray]:
    """[2, E] inner and outer hits in the order of the outer, and [E, F] EDGE_FEATURES.

    Each pass's triplets are as kernel.FOUND, with logits above `cut`. A feature of no triplet is 0.
    """
    found = np.concatenate(passes)
    keys, edge = np.unique(_keys(found["hits"], n_hits), return_inverse=True)
    logit, starts = np.ascontiguousarray(found["logit"]), np.cumsum([0, *map(len, passes)])
    features = np.zeros((len(EDGE_FEATURES), len(keys)), np.float32)
    has_both = np.ones(len(keys), bool)
    sides = features[:-2].reshape(2, len(EDGE_FEATURES) // 2 - 1, len(keys))
    margin = (logit - np.float32(cut)) / 8 + np.float32(0.25)
    for own, side in zip(edge.reshape(2, len(found)), sides, strict=True):
        for at in range(len(passes)):
            rows = slice(*starts[at : at + 2])
            np.maximum.at(side[at], own[rows], margin[rows])
        side[2] = np.log1p(np.bincount(own, expit(logit), len(keys)))
        best = np.full(len(keys), -1)
        leading = np.flatnonzero(margin == np.maximum(side[0], side[1])[own])
        np.maximum.at(best, own[leading], leading)
        for row, name in zip(side[3:], _OF_BEST, strict=True):
            row[:] = np.append(found[name], np.float32(0))[best]
        has_both &= best >= 0
    for row, at, scale in ((features[-2], 3, 20), (features[-1], 4, 0.5)):
        values = np.sign(sides[:, at]) * np.expm1(2 * np.abs(sides[:, at]))  # before the squashing
        row[:] = np.where(has_both, 0.2 + np.log1p(np.abs(values[0] - values[1]) * scale) / 2, 0)
    outer, inner = np.divmod(keys, max(n_hits, 1))
    return np.stack([inner, outer]), np.ascontiguousarray(features.T)


def _keys(triplets: np.ndarray, n_hits: int) -> np.ndarray:
    """[2, T] a number for each triplet's first pair, and one for its second."""
    hits = triplets.T.astype(np.int64)
    return hits[1:] * n_hits + hits[:-1]
