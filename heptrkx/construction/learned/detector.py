"""What is learned of the detector before anything is trained, and an event's hits as seen by it."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.indexing import order_by, rows_of
from heptrkx.errors import InputError
from heptrkx.fitted_geometry import Geometry, depth_of

_ENOUGH_HITS = 20  # to say anything of an event as a whole
_MARGIN = 0.15  # of the detector's size: how far outside it a hit may lie
_OTHER_SIZE = 5  # times the training hits' usual distance from the axis, and along it
_BUSIER = 2  # times the hits of the largest training event

HIT = np.dtype([("local", np.float32, 3), ("layer", np.int32), ("module", np.int32)])


class PlacedHits(NamedTuple):
    """By rising depth. Neither the hits' ids nor their order in the file plays any part."""

    rows: np.ndarray  # [N] in the event
    table: np.ndarray  # [N] as HIT, which is `Hit` in src/general_features.h
    depth: np.ndarray  # [N]
    original: np.ndarray  # [N] the first hit that has this one's position

    @property
    def usable(self) -> np.ndarray:
        return self.original == np.arange(len(self.rows))

    @property
    def local(self) -> np.ndarray:
        """[N, 3] u, v and w."""
        return self.table["local"].astype(np.float64)


@dataclasses.dataclass(frozen=True)
class Detector:
    geometry: Geometry
    # Evenly spaced quantiles of the training hits' depth, distance from the axis, and w.
    depths: list[float]
    radii: list[float]
    lengthwise: list[float]
    layers: list[int]  # the commonest, as in Hits; none if the training hits had no layer ids
    # [earlier, later, share of the true segments]: places in `layers`, and after those any other
    steps: list[tuple[int, int, float]]
    has_modules: bool
    most_hits: int  # of a training event
    segments: int = 0  # true ones, in the events that it was fitted to
    vertex_spread: float = 0.0  # mm along the axis, if each event has one vertex

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Detector":
        others = {key: value for key, value in saved.items() if key != "geometry"}
        return cls(Geometry.from_json(saved["geometry"]), **others)

    def place(self, event: RawEvent) -> PlacedHits:
        table = np.zeros(len(event.hit_id), HIT)
        # Rounded as the store of hits and the graphs round them, so that all agree on the order.
        position = np.array(event.hits[:3], np.float32)
        table["local"], table["module"] = self.geometry.local(position), -1
        table["layer"] = rows_of(event.hits.layer, np.array(self.layers)) % (len(self.layers) + 1)
        if self.has_modules and event.module_id is not None:
            table["module"] = np.unique(event.module_id, return_inverse=True)[1]
        depth = self.geometry.depth(table["local"].astype(np.float64))
        rows = order_by(depth, *table["local"].T, table["layer"], table["module"])
        table, fresh = table[rows], np.ones(len(rows), bool)
        fresh[1:] = np.diff(table["local"], axis=0).any(axis=1)
        return PlacedHits(rows, table, depth[rows], np.flatnonzero(fresh)[np.cumsum(fresh) - 1])

    def shifted(self, hits: PlacedHits, rng: np.random.Generator) -> PlacedHits:
        """Along the axis, for training. A few events have only a few vertices, and a stage must
        not learn that tracks come from those."""
        if not self.vertex_spread:
            return hits
        table = hits.table.copy()
        table["local"][:, 2] += rng.normal(0, self.vertex_spread)
        return hits._replace(table=table, depth=self.geometry.depth(table["local"]))

    def rarity(self) -> np.ndarray:
        """[L + 1, L + 1] from 0 for the commonest steps to about 2 for those that hardly occur."""
        shares = np.zeros((len(self.layers) + 1,) * 2)
        for earlier, later, share in self.steps:
            shares[earlier, later] = share
        return (-np.log10(10 * shares + 1e-3) / 1.5).astype(np.float32)

    def remarks(self, event: RawEvent, hits: PlacedHits) -> list[str]:
        """Refuses hits of another detector, and says how these differ from those of training."""
        lacking = {"layer_id": self.layers and not event.has_layers}
        lacking["module_id"] = self.has_modules and event.module_id is None
        for key in (key for key in lacking if lacking[key] and len(hits.rows)):
            raise InputError(
                f"its hits have no {key}, which those of training had. Name their column: "
                f"--set data.columns.{key}=NAME"
            )
        if len(hits.rows) < _ENOUGH_HITS:
            return []
        remarks, astray = [], self._astray(hits)
        unknown = (hits.table["layer"] == len(self.layers)).mean() if self.layers else 0
        if astray > 0.5:
            raise InputError(
                f"{astray:.0%} of its hits are not where those of training were. So they are of "
                "another detector, or in other units (data.units.length)."
            )
        if astray > 0.05:
            remarks.append("some hits are not where those of training were")
        if unknown > 0.5 and not any(len(self.layers) in step[:2] for step in self.steps):
            raise InputError(f"{unknown:.0%} of its hits have layer ids that none had in training")
        if len(hits.rows) > _BUSIER * self.most_hits:
            remarks.append(
                f"there are over {_BUSIER} times as many hits as in the largest training event, "
                f"which had {self.most_hits:,}, so more tracks may be lost"
            )
        return remarks

    def _astray(self, hits: PlacedHits) -> float:
        outside, shrunk = np.zeros(len(hits.rows), bool), True
        for values, known in (
            (depth_of(hits.local, "radius"), self.radii),
            (hits.local[:, 2], self.lengthwise),
        ):
            margin = _MARGIN * (known[-1] - known[0]) + self.geometry.step
            outside |= (values < known[0] - margin) | (values > known[-1] + margin)
            shrunk &= _OTHER_SIZE * np.abs(values).max() < np.abs(known).max() and (
                np.abs(values).max() < np.quantile(np.abs(known), 0.25)
            )
        return 1.0 if shrunk else float(outside.mean())
