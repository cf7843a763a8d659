"""The search within the windows, which is src/search.h."""

import ctypes
import dataclasses
from ctypes import byref, c_int32, c_void_p
from typing import Any

import numpy as np

from heptrkx.construction.search import TripletSearch, library
from heptrkx.construction.triplets.hits import SortedHits
from heptrkx.construction.triplets.windows import Windows
from heptrkx.errors import InputError

# An event with more hits than the first may have no more triplets in a pass than the second.
_ALWAYS_SEARCHED, _MOST_TRIPLETS = 550_000, 2e7


class _Event(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("hits", "layer", "rarity")),
        *((name, c_int32) for name in ("n_hits", "n_layers")),
    )


class _Windows(ctypes.Structure):
    _fields_ = (("limits", c_void_p), ("paired", c_void_p))


@dataclasses.dataclass
class Search(TripletSearch):
    hits: SortedHits
    windows: Windows
    usable: np.ndarray  # bool [N]
    threads: int
    may_skip: int = 0

    def refuse_crowding(self) -> None:
        """Refuse an event whose search would take minutes, as a sample of its hits shows."""
        if (hits := len(self.usable)) <= _ALWAYS_SEARCHED:
            return
        if (triplets := self.estimated_triplets(hits)) > _MOST_TRIPLETS:
            raise InputError(
                f"its {hits:,} hits have about {triplets:.1e} triplets within the windows, past "
                f"the limit of {_MOST_TRIPLETS:.0e}. Check that the file holds one event, and name "
                "any column of event ids with data.columns.event_id; or train with a higher "
                "build.pt_target."
            )

    @property
    def feature_count(self) -> int:
        return library().feature_count()

    def _start(self, choice: Any, result: Any) -> int:
        windows, usable = self.windows, np.ascontiguousarray(self.usable, bool)
        paired = windows.paired(len(self.hits.rarity))
        table = windows.table(len(paired)).astype(np.float32)
        limits = _Windows(table.ctypes.data, paired.ctypes.data)
        event = byref(self._event()), byref(limits), c_void_p(usable.ctypes.data)
        return library().find_triplets(*event, choice, self.threads, result)

    def _describe(self, *arguments: Any) -> None:
        library().describe_triplets(byref(self._event()), *arguments)

    def _too_dense(self, hit: int) -> str:
        r, phi, z = self.hits.table[hit, :3]
        return (
            f"the hits around r = {r:.1f} mm, phi = {phi:.3f}, z = {z:.1f} mm are too dense: one "
            "has over 131,072 triplets or 67 million pairs of pairs, which are the limits. Check "
            "that the file holds one event, or train with a higher build.pt_target."
        )

    def _event(self) -> _Event:
        arrays = _, layer, rarity = self.hits.table, self.hits.layer, self.hits.rarity
        assert all(array.flags.c_contiguous and array.itemsize == 4 for array in arrays)
        return _Event(*(array.ctypes.data for array in arrays), len(layer), len(rarity))
