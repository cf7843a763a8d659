"""The hits that a graph builder searches, in the order that its search needs."""

from typing import NamedTuple

import numpy as np

from heptrkx.reconstruction.hit_features import HitFeatures


class HitTable(NamedTuple):
    """The order follows from the hits' values alone, and never from their ids or their file."""

    rows: np.ndarray  # [N] of the event's Hits
    original: np.ndarray  # [N] the first row of this table that is at the same place
    values: np.ndarray = np.zeros(0)  # [N] as the struct that the native search reads
    layer: np.ndarray = np.zeros(0, np.int32)  # [N] places in the detector's layers
    features: HitFeatures | None = None

    @classmethod
    def of(
        cls, rows: np.ndarray, values: np.ndarray, layer: np.ndarray, *place: np.ndarray
    ) -> "HitTable":
        """Hits that follow each other and agree in every column of `place` are copies."""
        is_original = np.ones(len(rows), bool)
        is_original[1:] = np.any([column[1:] != column[:-1] for column in place], axis=0)
        return cls(rows, np.flatnonzero(is_original)[np.cumsum(is_original) - 1], values, layer)

    @property
    def is_original(self) -> np.ndarray:
        return self.original == np.arange(len(self.rows))

    def stacked(self, *names: str) -> np.ndarray:
        """Return these fields of `values`, as float64 [fields, N]."""
        return np.array([self.values[name] for name in names], np.float64)
