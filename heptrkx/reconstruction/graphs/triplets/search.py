"""The search for triplets within the windows, which is native/graphs/window_search.h."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from heptrkx.data.indexing import chained, order_by
from heptrkx.errors import InputError
from heptrkx.event.detector import Detector
from heptrkx.event.hits import Hits
from heptrkx.reconstruction.graphs.hit_checks import ON_THE_BEAM
from heptrkx.reconstruction.graphs.triplet_search import TripletSearch
from heptrkx.reconstruction.graphs.triplets.windows import Windows
from heptrkx.reconstruction.hit_features import HitFeatures
from heptrkx.reconstruction.hit_table import HitTable
from heptrkx.system import native

# An event with more hits than the first may have no more triplets in a pass than the second.
_ALWAYS_SEARCHED, _MOST_TRIPLETS = 550_000, 2e7
_SLACKS = 2.5  # that the resolution of the windows allows for
_MOST_HITS = 100  # of a particle; the pairs among more would take long, and are of no track


def table_by_layer(hits: Hits, detector: Detector, use_cells: bool) -> HitTable:
    """Sort the hits on the detector's layers by layer, and then by phi."""
    places = detector.places(hits)
    rows = np.flatnonzero((places >= 0) & (hits.r > ON_THE_BEAM))
    layer, values = places[rows].astype(np.int32), np.zeros(len(rows), native.struct("helix_hit"))
    values["r"], values["phi"], values["z"] = hits.r[rows], hits.phi[rows], hits.z[rows]
    values["in_barrel"] = detector.column("is_barrel")[layer]
    if use_cells and hits.clusters is not None:
        usual, (width, length, charge) = detector.column("charge")[layer], hits.clusters[rows].T
        known = (usual > 0) & (charge > 0)
        values["width"], values["length"] = width * known, length * known
        values["log_path"] = np.log(np.divide(charge, usual, np.ones(len(rows)), where=known))
        values["cells_per_slope"] = detector.column("cells_per_slope")[layer]
    module = np.zeros(len(rows)) if hits.module_id is None else hits.module_id[rows]
    ties = [values[name] for name in ("phi", "r", "z", "width", "length", "log_path")]
    order = order_by(layer * 8.0 + values["phi"].astype(np.float64), *ties, module)
    values, layer = values.take(order), layer[order]
    table = HitTable.of(rows[order], values, layer, layer, values["r"], values["phi"], values["z"])
    return table._replace(features=HitFeatures.of(hits, table.rows, detector.feature_scales))


@dataclass
class WindowSearch(TripletSearch):
    table: HitTable
    detector: Detector
    windows: Windows
    usable: np.ndarray  # bool, for each row of the table
    threads: int = 1
    may_skip: int = 0  # hits that are too dense to search around, before the event is refused
    slack: float | None = None  # mm that the hits are out of place, for a filter that is told so

    FEATURES = "helix"

    @property
    def n_features(self) -> int:
        return super().n_features - (self.slack is None)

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

    def true_links(self, particle: np.ndarray) -> list[np.ndarray]:
        """Return the [2, E] pairs of a particle's hits that pass the layer pairs, then the windows
        for a pair, and then those for a triplet."""
        layer, windows = self.table.layer, self.windows
        position = self.table.stacked("r", "phi", "z")
        rows = np.flatnonzero(self.usable & (particle >= 0))
        rows = rows[np.bincount(particle[rows])[particle[rows]] <= _MOST_HITS]
        pairs = chained(np.stack([rows, particle[rows]]), np.stack([particle[rows], rows]))[[0, 2]]
        paired = pairs[:, windows.paired(len(self.detector.layers))[tuple(layer[pairs])]]
        as_either = [windows.passed_by(position[:, paired], layer[end]) for end in paired]
        within = paired[:, np.any(as_either, axis=0)]
        triplets = chained(within, within)
        triplets = triplets[:, windows.passed_by(position[:, triplets], layer[triplets[1]])]
        return [paired, within, np.hstack([triplets[:2], triplets[1:]])]

    def _event(self) -> dict[str, Any]:
        count, table = len(self.detector.layers), self.table
        # From 0 for the commonest transitions to about 2 for those that hardly occur.
        rarity = (-np.log10(10 * self.detector.transition_shares(count) + 1e-4) / 2).astype("f4")
        sizes = {"n_hits": len(table.rows), "n_layers": count, "slack": self.slack or 0.0}
        return {"hits": table.values, "layer": table.layer, "rarity": rarity} | sizes

    def _start(self, choice: dict[str, Any], result: np.ndarray) -> Any:
        count, choice["may_skip"] = len(self.detector.layers), self.may_skip
        limits, paired = self.windows.table(count).astype(np.float32), self.windows.paired(count)
        limits[:, -1] = np.hypot(limits[:, -1], _SLACKS * (self.slack or 0))
        windows = {"limits": limits, "paired": paired, "usable": self.usable}
        return native.call("search_windows", self._event(), windows, choice, self.threads, result)

    def _too_dense(self, hit: int) -> str:
        r, phi, z, *_ = self.table.values[hit]
        return (
            f"the hits around r = {r:.1f} mm, phi = {phi:.3f}, z = {z:.1f} mm are too dense: one "
            "has over 131,072 triplets or 67 million pairs of pairs, which are the limits. Check "
            "that the file holds one event, or train with a higher build.pt_target."
        )
