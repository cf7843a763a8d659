"""The search for triplets among neighbours, which is native/graphs/neighbour_search.h."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from heptrkx.data.indexing import order_by
from heptrkx.event.detector import Detector, Extent
from heptrkx.event.geometry import Geometry
from heptrkx.event.hits import Hits
from heptrkx.reconstruction.graphs.triplet_search import TripletSearch
from heptrkx.reconstruction.hit_features import HitFeatures
from heptrkx.reconstruction.hit_table import HitTable
from heptrkx.system import native


class Kinks(NamedTuple):
    """How far, in radians, a track may turn at a hit, as in `heptrkx_neighbours`."""

    along_field: float
    in_all: float
    short_step: float  # mm


class Scaling(NamedTuple):
    """The filter is given each feature less its centre, times its gain, and then squashed."""

    centre: list[float]
    gain: list[float]


def frame_of(detector: Detector) -> tuple[Geometry, Extent]:
    assert detector.geometry and detector.extent
    return detector.geometry, detector.extent


def local_of(table: HitTable) -> np.ndarray:
    """Return [N, 3] the hits' coordinates in the fitted geometry."""
    return np.ascontiguousarray(table.stacked("u", "v", "w").T)


def table_by_depth(hits: Hits, detector: Detector) -> HitTable:
    """Sort all the hits by their depth in the fitted geometry."""
    geometry, values = frame_of(detector)[0], np.zeros(len(hits), native.struct("general_hit"))
    # Rounded as the store of hits and the graphs round them, so that all agree on the order.
    local = geometry.local(hits.position.astype(np.float32)).astype(np.float32)
    values["u"], values["v"], values["w"], values["module"] = *local.T, -1
    values["layer"] = detector.places(hits) % (len(detector.layers) + 1)  # any other comes last
    if detector.has_modules and hits.module_id is not None:
        values["module"] = np.unique(hits.module_id, return_inverse=True)[1]
    depth = geometry.depth(local.astype(float))
    rows = order_by(depth, *local.T, values["layer"], values["module"])
    table = HitTable.of(rows, values[rows], values["layer"][rows], *local[rows].T)
    return table._replace(features=HitFeatures.of(hits, rows, detector.feature_scales))


def shifted(table: HitTable, detector: Detector, rng: np.random.Generator) -> HitTable:
    """Move an event along the axis, so that a model cannot learn a few vertices by heart."""
    if not (spread := frame_of(detector)[1].vertex_spread):
        return table
    values = table.values.copy()
    values["w"] += rng.normal(0, spread)
    return table._replace(values=values)


@dataclass
class NeighbourSearch(TripletSearch):
    table: HitTable
    detector: Detector
    scaling: Scaling | None  # None gives the features as they are
    pairs: np.ndarray  # [2, P] sorted by their earlier hit
    kinks: Kinks
    threads: int = 1
    is_free: np.ndarray | None = None  # if given, a triplet needs one of the rows that it marks
    straightest: int = 12  # of the ways in which a pair goes on, which bounds the triplets of a hit

    FEATURES = "general"

    def features_when_shifted(self, rng: np.random.Generator, triplets: np.ndarray) -> np.ndarray:
        return replace(self, table=shifted(self.table, self.detector, rng)).features_of(triplets)

    def _event(self) -> dict[str, Any]:
        count, field = len(self.detector.layers) + 1, frame_of(self.detector)[0].field
        # From 0 for the commonest transitions to about 2 for those that hardly occur.
        rarity = (-np.log10(10 * self.detector.transition_shares(count) + 1e-3) / 1.5).astype("f4")
        centre, gain = np.array(self.scaling, np.float32) if self.scaling else (None, None)
        arrays = {"hits": self.table.values, "rarity": rarity, "centre": centre, "gain": gain}
        return arrays | {"field": field, "n_hits": len(self.table.rows), "n_layers": count}

    def _start(self, choice: dict[str, Any], result: np.ndarray) -> Any:
        earlier, later = np.ascontiguousarray(self.pairs, np.int32)
        by_later = np.argsort(later, kind="stable")
        lists: dict[str, Any] = {"earlier": earlier[by_later], "later": later}
        for name, ends in (("earlier_starts", later), ("later_starts", earlier)):
            lists[name] = np.append(0, np.bincount(ends, minlength=len(self.table.rows)).cumsum())
        lists |= self.kinks._asdict() | {"most": self.straightest, "is_free": self.is_free}
        return native.call("search_neighbours", self._event(), lists, choice, self.threads, result)
