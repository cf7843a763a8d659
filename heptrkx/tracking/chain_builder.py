"""`tracks.builder=chains`: merge along the edges from the best down, while a track is one chain.

Taken in order, a track's hits fall into crossings. One has several hits where modules overlap:
each close behind the last, and all on different modules. Every crossing must have an edge above the
cut to the next. So an edge may pass over a hit without losing it, and two tracks that run side by
side stay apart. It needs no layers.
"""

import ctypes
from ctypes import c_double, c_int64, c_void_p
from pathlib import Path

import numpy as np

from heptrkx.fitted_geometry import cartesian
from heptrkx.system.compiler import native_library
from heptrkx.tracking.sensors import Sensors

_MOST_HITS = 256  # of a track, which bounds the time for an edge
_HIT = np.dtype([("position", np.float64, 3), ("depth", np.float64), ("module", np.int64)])


def library() -> ctypes.CDLL:
    return native_library(Path(__file__).parent / "src" / "chains.cc", "tracks.builder=chains")


def chained_groups(
    ends: np.ndarray, sensors: Sensors, overlap: float
) -> tuple[np.ndarray, np.ndarray]:
    """[N] each hit's group, and whether it is the first at its place. A copy goes with the first.

    `ends` is [2, E] with the best edge first, and the hits are by rising depth.
    """
    fresh = np.ones(sensors.position.shape[1], bool)
    fresh[1:] = np.diff(sensors.position).any(axis=0)
    place, hits = np.cumsum(fresh) - 1, np.empty(len(fresh), _HIT)
    hits["position"], hits["module"] = cartesian(sensors.position), place
    hits["depth"] = sensors.position[0] if sensors.depth is None else sensors.depth
    if sensors.module is not None and (sensors.module != sensors.module[:1]).any():
        layer = 0 if sensors.layer is None else sensors.layer.astype(np.int64)
        hits["module"] = np.unique(sensors.module, return_inverse=True)[1] + layer * len(fresh)
    hits, (earlier, later) = hits[fresh], np.ascontiguousarray(place[ends], np.int64)
    keys, group = np.sort(earlier * len(hits) + later), np.empty(len(hits), np.int64)
    library().merge_into_chains(
        *(c_void_p(hits.ctypes.data), c_int64(len(hits))),
        *(c_void_p(array.ctypes.data) for array in (earlier, later, keys)),
        *(c_int64(len(keys)), c_double(overlap), c_int64(_MOST_HITS), c_void_p(group.ctypes.data)),
    )
    return group[place], fresh
