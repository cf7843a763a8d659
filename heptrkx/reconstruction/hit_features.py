"""The columns of `data.hit_features`, as the models are given them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from heptrkx.event.detector import FeatureScales
from heptrkx.event.geometry import cartesian
from heptrkx.event.hits import Hits
from heptrkx.event.truth import Truth
from heptrkx.system import native

OF_A_PAIR = ("its change", "how far the size of that is from the usual for the distance")
_ENOUGH_PAIRS = 100_000
_WIDEST = 8.0  # times the usual spread, beyond which all values are alike


class HitFeatures(NamedTuple):
    """Of the rows of a hit table."""

    values: np.ndarray  # float32 [N, F], scaled
    points: np.ndarray  # float32 [N, 3]
    scales: FeatureScales

    @classmethod
    def of(cls, hits: Hits, rows: np.ndarray, scales: FeatureScales | None) -> "HitFeatures | None":
        if not scales or hits.features is None:
            return None
        values = (hits.features[rows].astype(np.float32) - scales.centre) * scales.gain
        return cls(values.astype("f4"), cartesian(hits.position[:, rows]).astype("f4"), scales)

    def take(self, rows: np.ndarray) -> "HitFeatures":
        return self._replace(values=self.values[rows], points=self.points[rows])

    @property
    def of_hits(self) -> np.ndarray:
        return self.values.clip(-_WIDEST, _WIDEST)

    def of_pairs(self, pairs: np.ndarray) -> np.ndarray:
        """Return [P, 2 F] each feature's values OF_A_PAIR, for [P, 2] rows."""
        out = np.empty((len(pairs), len(OF_A_PAIR) * self.values.shape[1]), np.float32)
        native.call(
            "pair_features", self.struct(), np.ascontiguousarray(pairs, np.int32), len(out), out
        )
        return out

    def of_triplets(self, triplets: np.ndarray) -> np.ndarray:
        """Return [T, 5 F] what a filter takes after its own features."""
        pairs = self.of_pairs(triplets[:, :2]), self.of_pairs(triplets[:, 1:])
        return np.hstack([self.of_hits[triplets[:, 1]], *pairs])

    def struct(self) -> dict[str, Any]:
        usual = {x: np.array(getattr(self.scales, x), np.float32) for x in ("slope", "sharpness")}
        return {"values": self.values, "points": self.points, "count": self.values.shape[1]} | usual


def fit_scales(events: Iterable[tuple[Hits, Truth]]) -> FeatureScales | None:
    """Fit them to pairs of one particle's hits. Return None if the hits have no features."""
    values, changes, lengths = [], [], []
    for hits, truth in events:
        if hits.features is None:
            return None
        rows = np.lexsort((hits.z, hits.r, truth.particle_rows))
        owner = truth.particle_rows[rows]
        joined = (owner[1:] == owner[:-1]) & (owner[1:] >= 0)
        values.append(hits.features)
        changes.append(np.abs(np.diff(hits.features[rows], axis=0))[joined])
        steps = np.diff(cartesian(hits.position)[rows], axis=0)[joined]
        lengths.append(np.linalg.norm(steps, axis=1, keepdims=True))
        if sum(map(len, lengths)) >= _ENOUGH_PAIRS:
            break
    low, centre, high = np.quantile(every := np.vstack(values), [0.1, 0.5, 0.9], axis=0)
    spread = np.where(high > low, (high - low) / 2, np.ptp(every, axis=0))  # as for a rare flag
    gain = 1 / np.where(spread > 0, spread, 1)
    change, length = np.vstack(changes) * gain, np.vstack(lengths)
    slope = np.median(change / (length + 1e-6), axis=0)
    sharpness = 1 / (np.median(np.abs(change - slope * length), axis=0) + 1e-3)
    return FeatureScales(*(each.tolist() for each in (centre, gain, slope, sharpness)))
