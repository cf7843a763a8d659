"""`tracks.builder=layers`: merge along the edges from the best down, while a track could be real.

Two of a track's hits may be on one layer only where modules overlap. They must be on different
modules, and within `tracks.overlap` across the beam. Along it they may be that far apart times
|z| / r if that is more, since a shallow track travels far between two modules of a barrel.
"""

import ctypes
from ctypes import c_double, c_int64, c_void_p
from pathlib import Path

import numpy as np

from heptrkx.system.compiler import native_library
from heptrkx.tracking.sensors import Sensors

_MOST_HITS = 256  # of a track, which bounds the time for an edge
_HIT = np.dtype([("position", np.float64, 3), ("layer", np.int64), ("module", np.int64)])


def library() -> ctypes.CDLL:
    return native_library(Path(__file__).parent / "src" / "layers.cc", "tracks.builder=layers")


def merged_groups(
    ends: np.ndarray, sensors: Sensors, overlap: float
) -> tuple[np.ndarray, np.ndarray]:
    """[N] each hit's group, and whether it is the first at its place. A copy goes with the first.

    `ends` is [2, E] with the best edge first. Hits at one place must be next to each other.
    """
    (r, phi, z), layer, module, _ = sensors
    assert layer is not None
    fresh = np.ones(len(r), bool)
    fresh[1:] = np.diff(sensors.position).any(axis=0) | (np.diff(layer) != 0)
    place = np.cumsum(fresh) - 1
    hits = np.empty(len(r), _HIT)
    hits["position"], hits["layer"] = np.stack([r * np.cos(phi), r * np.sin(phi), z], 1), layer
    # One number for every hit says nothing of the modules, so then any two may overlap.
    known = module is not None and (module != module[:1]).any()
    hits["module"] = module if known else place
    hits, (inner, outer) = hits[fresh], np.ascontiguousarray(place[ends], np.int64)
    group = np.empty(len(hits), np.int64)
    library().merge_along_edges(
        *(c_void_p(hits.ctypes.data), c_int64(len(hits))),
        *(c_void_p(inner.ctypes.data), c_void_p(outer.ctypes.data), c_int64(len(inner))),
        *(c_double(overlap), c_int64(_MOST_HITS), c_void_p(group.ctypes.data)),
    )
    return group[place], fresh
