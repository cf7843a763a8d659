"""Calling src/edges.h, which turns the triplets that the filters kept into edges."""

from collections.abc import Sequence
from ctypes import c_float, c_int64, c_void_p

import numpy as np

from heptrkx.construction.search import FOUND, library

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
_A_SIDE = 6  # of those features


def used_hits(found: np.ndarray, n_hits: int) -> np.ndarray:
    """bool [N]: those in two sure triplets that follow each other, so in a track of four."""
    used = np.zeros(n_hits, bool)
    if library().mark_used(_address(found), c_int64(len(found)), n_hits, _address(used)):
        raise MemoryError
    return used


def edges_of(
    passes: Sequence[np.ndarray], n_hits: int, cut: float
) -> tuple[np.ndarray, np.ndarray]:
    """[2, E] inner and outer hits in the order of the outer, and [E, F] EDGE_FEATURES.

    Each pass's triplets are as search.FOUND, with logits above `cut`.
    """
    found = np.concatenate([each.view(np.uint8) for each in passes]).view(FOUND)
    # Memory is taken only by the rows that are written.
    ends = np.empty((2 * len(found), 2), np.int32)
    features = np.empty((len(ends), len(EDGE_FEATURES)), np.float32)
    sizes = c_int64(len(found)), c_int64(len(passes[0])), n_hits
    outputs = _address(ends), _address(features)
    if (count := library().make_edges(_address(found), *sizes, c_float(cut), *outputs)) < 0:
        raise MemoryError
    return ends[:count].T, features[:count]


def best_margins(features: np.ndarray) -> np.ndarray:
    """[E] what ranks edges of one pass: the best triplet on each side, and so most with both."""
    return features[:, 0] + features[:, _A_SIDE]


def _address(array: np.ndarray) -> c_void_p:
    assert array.flags.c_contiguous
    return c_void_p(array.ctypes.data)
