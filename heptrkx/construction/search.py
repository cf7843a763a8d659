"""Calling the C++ in src/, which finds an event's triplets and scores them with a filter."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from ctypes import byref, c_float, c_int32, c_int64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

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
_HITS_SAMPLED = 2000
_TOO_DENSE, _NO_MEMORY = 1, 2

Layers = Sequence[tuple[np.ndarray, np.ndarray]]  # of a perceptron: [inputs, outputs], [outputs]


class _Perceptron(ctypes.Structure):
    _fields_ = (("weights", c_void_p), ("widths", c_void_p), ("n_layers", c_int32))


class _Choice(ctypes.Structure):
    _fields_ = (
        ("filter", c_void_p),
        ("cut", c_float),
        ("most", c_int32),
        ("particle", c_void_p),
        ("shares", c_float * 2),
        ("may_skip", c_int32),
        ("passed_over", c_int32),
    )


class _Result(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("kept", "fakes", "trues")),
        *((name, c_int32) for name in ("status", "culprit", "skipped")),
    )


def library() -> ctypes.CDLL:
    loaded = native_library(
        Path(__file__).parent / "src" / "triplets.cc", "the search for triplets"
    )
    loaded.find_triplets.restype = loaded.find_among_neighbours.restype = c_void_p
    loaded.make_edges.restype = c_int64
    return loaded


def layers_of(weights: Mapping[str, np.ndarray]) -> Layers:
    """From the weights of models/perceptron.py."""
    return [
        (weights[f"{block}/w{at}"], weights[f"{block}/b{at}"])
        for block in ("first", "second")
        for at in (1, 2)
    ]


def outputs_of(layers: Layers, values: np.ndarray) -> np.ndarray:
    """[rows, outputs], by NumPy."""
    for weights, bias in layers[:-1]:
        values = np.maximum(values @ weights + bias, 0)
    return values @ layers[-1][0] + layers[-1][1]


class TripletSearch(ABC):
    """One pass over one event."""

    may_skip = 0  # hits that are too dense to search around, before the event is refused
    skipped = 0  # how many the last search did skip

    @property
    @abstractmethod
    def feature_count(self) -> int: ...

    @abstractmethod
    def _start(self, choice: Any, result: Any) -> int:
        """Call its function of src/triplets.cc, with pointers to these."""

    @abstractmethod
    def _describe(self, *arguments: Any) -> None:
        """Likewise, with the triplets, their count, and room for their features."""

    def _too_dense(self, hit: int) -> str:
        return f"hit {hit} has too many triplets"

    def filtered(self, layers: Layers, cut: float) -> np.ndarray:
        """The triplets whose logit is above `cut`, as FOUND."""
        parts = [part.ravel() for layer in layers for part in layer]
        weights = np.concatenate(parts, dtype=np.float32)
        widths = np.array([len(layers[0][0]), *(len(bias) for _, bias in layers)], np.int32)
        assert widths[0] == self.feature_count
        model = _Perceptron(weights.ctypes.data, widths.ctypes.data, len(layers))
        return self._find(_Choice(ctypes.addressof(model), cut, _MOST_AROUND_A_HIT))[0]

    def sampled(
        self, particle: np.ndarray, shares: Sequence[float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """[T, 3] these shares of the fake and the true triplets, and how many there are of each."""
        particle = np.ascontiguousarray(particle, np.int32)
        found, result = self._find(_Choice(particle=particle.ctypes.data, shares=tuple(shares)))
        return found["hits"], np.array([result.fakes, result.trues])

    def estimated_triplets(self, hits: int) -> int:
        """How many there are within the windows, from a sample of the event's `hits`."""
        noise, stride = np.full(hits, -1, np.int32), max(1, hits // _HITS_SAMPLED)
        return (
            stride
            * self._find(_Choice(particle=noise.ctypes.data, passed_over=stride - 1))[1].fakes
        )

    def features_of(self, triplets: np.ndarray) -> np.ndarray:
        """[T, F], as the filter is given them."""
        triplets = np.ascontiguousarray(triplets, np.int32)
        out = np.empty((len(triplets), self.feature_count), np.float32)
        self._describe(c_void_p(triplets.ctypes.data), c_int64(len(out)), c_void_p(out.ctypes.data))
        return out

    def _find(self, choice: _Choice) -> tuple[np.ndarray, _Result]:
        result, choice.may_skip = _Result(), self.may_skip
        handle = self._start(byref(choice), byref(result))
        if result.status == _NO_MEMORY:
            raise MemoryError("The search for triplets could not keep its results.")
        if result.status == _TOO_DENSE:
            raise InputError(self._too_dense(result.culprit))
        found = None
        if result.skipped:
            self.skipped = result.skipped
        try:
            found = np.empty(result.kept, FOUND)
        finally:
            out = c_void_p(None if found is None else found.ctypes.data)
            library().take_triplets(c_void_p(handle), out)
        return found, result
