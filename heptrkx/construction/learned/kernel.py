"""The search among neighbours, which is src/neighbour_search.h."""

import ctypes
import dataclasses
from ctypes import byref, c_float, c_int32, c_void_p
from typing import Any, NamedTuple

import numpy as np

from heptrkx.construction.learned.detector import Detector, PlacedHits
from heptrkx.construction.search import TripletSearch, library

_STRAIGHTEST = 12  # of the ways in which a pair goes on, which bounds the triplets of a hit


class Kinks(NamedTuple):
    """As in `Neighbours` of the C++: how far, in radians, a track may turn at a hit."""

    along_field: float
    in_all: float
    short_step: float  # mm


class Scaling(NamedTuple):
    """The filter is given each feature less its centre, times its gain, and then squashed."""

    centre: list[float]
    gain: list[float]


class _Event(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("hits", "rarity", "centre", "gain")),
        ("field", c_float * 3),
        *((name, c_int32) for name in ("n_hits", "n_layers")),
    )


class _Neighbours(ctypes.Structure):
    _fields_ = (
        ("lists", c_void_p * 4),
        *((name, c_float) for name in Kinks._fields),
        ("most", c_int32),
    )


@dataclasses.dataclass(frozen=True)
class NeighbourSearch(TripletSearch):
    hits: PlacedHits
    detector: Detector
    scaling: Scaling | None  # None gives the features as they are
    pairs: np.ndarray  # [2, P] by their earlier hit
    kinks: Kinks
    threads: int

    @property
    def feature_count(self) -> int:
        return library().general_feature_count()

    def _start(self, choice: Any, result: Any) -> int:
        (earlier, later), count = self.pairs.astype(np.int32), len(self.hits.rows)
        starts = [np.append(0, np.bincount(x, minlength=count).cumsum()) for x in (later, earlier)]
        lists = starts[0], earlier[np.argsort(later, kind="stable")], starts[1], later.copy()
        addresses = tuple(array.ctypes.data for array in lists)
        neighbours = _Neighbours(addresses, *self.kinks, _STRAIGHTEST)
        event, _held = self._event()
        pointers = byref(event), byref(neighbours), choice
        return library().find_among_neighbours(*pointers, self.threads, result)

    def _describe(self, *arguments: Any) -> None:
        event, _held = self._event()
        library().describe_in_general(byref(event), *arguments)

    def _event(self) -> tuple[_Event, list[np.ndarray]]:
        """And the arrays that it points to, which must outlive it."""
        table, rarity = self.hits.table, self.detector.rarity()
        arrays = [table, rarity, *(np.array(each, np.float32) for each in self.scaling or ())]
        addresses = [*(array.ctypes.data for array in arrays), None, None][:4]
        return _Event(*addresses, self.detector.geometry.field, len(table), len(rarity)), arrays
