"""Calling the C++ in src/, which finds triplets within the windows and scores them."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_float, c_int32, c_int64, c_void_p
from pathlib import Path
from typing import NamedTuple

import numpy as np

from heptrkx.construction.triplets.hits import SortedHits
from heptrkx.construction.triplets.windows import Windows
from heptrkx.errors import InputError
from heptrkx.system.compiler import native_library

# The values are those of the filter's features, and so on its scale.
FOUND = np.dtype(
    [
        ("hits", np.int32, 3),
        *((name, np.float32) for name in ("logit", "kink", "curvature", "impact")),
    ]
)
_MOST_AROUND_A_HIT = 48  # triplets, which bounds the graph at some 100 edges a hit
_TOO_DENSE, _NO_MEMORY = 1, 2

Layers = Sequence[tuple[np.ndarray, np.ndarray]]  # of a perceptron: [inputs, outputs], [outputs]


class Search(NamedTuple):
    """One pass over one event."""

    hits: SortedHits
    windows: Windows
    usable: np.ndarray  # bool [N]
    threads: int


class _Event(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("hits", "layer", "rarity")),
        *((name, c_int32) for name in ("n_hits", "n_layers")),
    )


class _Windows(ctypes.Structure):
    _fields_ = (
        *((name, c_float) for name in ("bend", "angle", "z0", "kink", "resolution")),
        ("paired", c_void_p),
    )


class _Perceptron(ctypes.Structure):
    _fields_ = (("weights", c_void_p), ("widths", c_void_p), ("n_layers", c_int32))


class _Choice(ctypes.Structure):
    _fields_ = (
        ("filter", c_void_p),
        ("cut", c_float),
        ("most", c_int32),
        ("particle", c_void_p),
        ("shares", c_float * 2),
    )


class _Result(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("kept", "fakes", "trues")),
        *((name, c_int32) for name in ("status", "culprit")),
    )


def library() -> ctypes.CDLL:
    loaded = native_library(
        Path(__file__).parent / "src" / "triplets.cc", "the search for triplets"
    )
    loaded.find_triplets.restype = c_void_p
    loaded.make_edges.restype = c_int64
    return loaded


def filtered(search: Search, layers: Layers, cut: float) -> np.ndarray:
    """The triplets whose logit is above `cut`, as FOUND."""
    weights = np.concatenate([part.ravel() for layer in layers for part in layer], dtype=np.float32)
    widths = np.array([len(layers[0][0]), *(len(bias) for _, bias in layers)], np.int32)
    assert widths[0] == library().feature_count()
    model = _Perceptron(weights.ctypes.data, widths.ctypes.data, len(layers))
    return _find(search, _Choice(ctypes.addressof(model), cut, _MOST_AROUND_A_HIT))[0]


def sampled(
    search: Search, particle: np.ndarray, shares: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """[T, 3] these shares of the fake and of the true triplets, and how many there are of each."""
    particle = np.ascontiguousarray(particle, np.int32)
    found, result = _find(search, _Choice(particle=particle.ctypes.data, shares=tuple(shares)))
    return found["hits"], np.array([result.fakes, result.trues])


def features_of(hits: SortedHits, triplets: np.ndarray) -> np.ndarray:
    """[T, F], as the filter is given them."""
    triplets = np.ascontiguousarray(triplets, np.int32)
    out = np.empty((len(triplets), library().feature_count()), np.float32)
    pointers = c_void_p(triplets.ctypes.data), c_int64(len(out)), c_void_p(out.ctypes.data)
    library().describe_triplets(byref(_event(hits)), *pointers)
    return out


def _event(hits: SortedHits) -> _Event:
    arrays = hits.table, hits.layer, hits.rarity
    assert all(array.flags.c_contiguous and array.itemsize == 4 for array in arrays)
    return _Event(*(array.ctypes.data for array in arrays), len(hits.layer), len(hits.rarity))


def _find(search: Search, choice: _Choice) -> tuple[np.ndarray, _Result]:
    hits, windows, result = search.hits, search.windows, _Result()
    paired, usable = windows.paired(len(hits.rarity)), np.ascontiguousarray(search.usable, bool)
    limits = _Windows(*windows.limits, windows.resolution, paired.ctypes.data)
    arguments = byref(_event(hits)), byref(limits), c_void_p(usable.ctypes.data), byref(choice)
    handle = library().find_triplets(*arguments, search.threads, byref(result))
    if result.status == _NO_MEMORY:
        raise MemoryError("The search for triplets could not keep its results.")
    if result.status == _TOO_DENSE:
        r, phi, z = hits.table[result.culprit, :3]
        raise InputError(
            f"the hits around r = {r:.1f} mm, phi = {phi:.3f}, z = {z:.1f} mm are too dense: one "
            "has over 131,072 triplets or 67 million pairs of pairs, which are the limits. Check "
            "that the file holds one event, or train with a higher build.pt_target."
        )
    found = None
    try:
        found = np.empty(result.kept, FOUND)
    finally:
        out = c_void_p(None if found is None else found.ctypes.data)
        library().take_triplets(c_void_p(handle), out)
    return found, result
