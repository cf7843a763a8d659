"""`tracks.builder=chains`: merge along the edges from the best down, while a track is one chain.

Taken in order, each of a track's hits must have an edge above the cut to the next. So an edge may
pass over a hit without losing it, and two tracks that run side by side stay apart. It needs no
layers.
"""

import ctypes
from ctypes import c_int64, c_void_p
from pathlib import Path

import numpy as np

from heptrkx.system.compiler import native_library

_MOST_HITS = 256  # of a track, which bounds the time for an edge


def library() -> ctypes.CDLL:
    return native_library(Path(__file__).parent / "src" / "chains.cc", "tracks.builder=chains")


def chained_groups(ends: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    """[N] each hit's group. One that is not `fresh` is a copy of the last, and goes with that.

    `ends` is [2, E] with the best edge first, and hits are numbered in their order along tracks.
    """
    place = np.cumsum(fresh) - 1
    (earlier, later), count = np.ascontiguousarray(place[ends], np.int64), int(fresh.sum())
    keys, group = np.sort(earlier * count + later), np.empty(count, np.int64)
    library().merge_into_chains(
        c_int64(count),
        *(c_void_p(array.ctypes.data) for array in (earlier, later, keys)),
        *(c_int64(len(keys)), c_int64(_MOST_HITS), c_void_p(group.ctypes.data)),
    )
    return group[place]
