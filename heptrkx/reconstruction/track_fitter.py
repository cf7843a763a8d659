"""The native track fit, for one calibration of a detector."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from heptrkx.data.indexing import rows_of
from heptrkx.errors import InputError
from heptrkx.event.calibration import PASSIVE, Calibration, Surface
from heptrkx.event.hits import Hits
from heptrkx.system import native


@dataclass(frozen=True, eq=False)
class TrackFitter:
    """Its arrays are of the structs in native/include/heptrkx.h, which describes their fields."""

    calibration: Calibration
    threads: int = 1
    score_weights: Sequence[float] | None = None  # as fitting/track_score.py finds them

    def with_slack(self, slack: float) -> "TrackFitter":
        """Add an error of so many mm to both of each hit's."""
        if not slack:
            return self
        surfaces = [
            x._replace(sigma_u=np.hypot(x.sigma_u, slack), sigma_v=np.hypot(x.sigma_v, slack))
            for x in self.calibration.surfaces
        ]
        return replace(self, calibration=replace(self.calibration, surfaces=surfaces))

    def measurements(self, hits: Hits, rows: np.ndarray) -> tuple[np.ndarray, bool]:
        """Return a `fit_hit` for each of these rows, and whether all are on layers that it knows.
        A hit on any other gets the nearest surface."""
        table, r, phi = np.empty(len(rows), native.struct("fit_hit")), hits.r[rows], hits.phi[rows]
        table["x"], table["y"], table["z"] = r * np.cos(phi), r * np.sin(phi), hits.z[rows]
        table["surface"], knows_all = self.surfaces_of(hits.layer[rows], table)
        return table, knows_all

    def surfaces_of(self, layers: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, bool]:
        """The same for the surfaces alone. `points` has the fields x, y and z."""
        surfaces = rows_of(layers, self.layers)
        if len(unknown := np.flatnonzero(surfaces < 0)):
            surfaces[unknown] = self._nearest_surfaces(
                np.column_stack([points[x][unknown] for x in "xyz"])
            )
        return surfaces, not len(unknown)

    def fit(self, measurements: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a `fit` for each track, and a `residual` for each of the measurements."""
        fits = np.empty(len(offsets) - 1, native.struct("fit"))
        residuals = np.empty(len(measurements), native.struct("residual"))
        self.call("fit_tracks", measurements, offsets, len(fits), fits, residuals, self.threads)
        return fits, residuals

    def evidence(
        self, measurements: np.ndarray, offsets: np.ndarray, starts: np.ndarray
    ) -> np.ndarray:
        """Return the [surfaces, 4, 2] sums of `heptrkx_weigh_detector`."""
        sums = np.zeros((len(self.layers), 4, 2))
        self.call("weigh_detector", measurements, offsets, len(starts), starts, sums)
        return sums

    def crossings(self, states: np.ndarray, layers: np.ndarray) -> np.ndarray:
        """Predict the `crossing` of each track with its layer, from a state such as its `last`."""
        found = np.empty(len(states), native.struct("crossing"))
        surfaces = rows_of(layers, self.layers).astype(np.int32)
        self.call("predict_crossings", np.ascontiguousarray(states), surfaces, len(found), found)
        return found

    def call(self, name: str, *arguments: Any) -> None:
        """Call a native function that takes the detector first, and returns a status."""
        status = native.names("status")[native.call(name, self._detector, *arguments)]
        if status == "no_memory":
            raise MemoryError("The track fit had too little.")
        if status != "done":
            raise InputError("the track fit was given a damaged detector, or a layer that it lacks")

    @functools.cached_property
    def layers(self) -> np.ndarray:
        return np.array([each.layer for each in self.calibration.surfaces], np.int64)

    @functools.cached_property
    def _detector(self) -> dict[str, Any]:
        own, field, shapes = self.calibration, self.calibration.field, native.names("shape")
        surfaces = np.zeros(len(own.surfaces), native.struct("surface"))
        for name in {*Surface._fields} - {"layer", "modules", "extents"}:
            values = [getattr(each, name) for each in own.surfaces]
            surfaces[name] = [*map(shapes.index, values)] if name == "shape" else values
        for row, each in zip(surfaces["extents"], own.surfaces, strict=True):
            row[:] = each.extents or (each.low, each.high)
        surfaces["n_modules"] = counts = [len(each.modules) for each in own.surfaces]
        surfaces["first_module"] = np.cumsum(counts) - counts
        grid = {key: getattr(field, key) for key in ("r_step", "z_first", "z_step")}
        return grid | {
            "centre": list(field.centre),
            "origin": list(own.origin),
            "axes": np.ravel(own.axes).tolist(),
            "surfaces": surfaces,
            "n_surfaces": len(surfaces),
            "modules": np.array([x for each in own.surfaces for x in each.modules], float),
            "n_modules": sum(counts),
            "field": np.ascontiguousarray(field.tesla),
            "n_r": field.tesla.shape[0],
            "n_z": field.tesla.shape[1],
            "bends": field.source != "absent",
            "energy_loss": own.energy_loss if field.gives_momentum else 0.0,
        }

    def _nearest_surfaces(self, points: np.ndarray) -> np.ndarray:
        x, y, z = self.calibration.local(points).T
        r, least, nearest = np.hypot(x, y), np.full(len(z), np.inf), np.zeros(len(z), int)
        for place, surface in enumerate(self.calibration.surfaces):
            across, along = (z, r) if surface.shape == "disk" else (r, z)
            beyond = along - np.clip(along, surface.low, surface.high)
            distance = np.hypot(across - surface.at, beyond)
            is_nearer = (distance < least) & (surface.layer != PASSIVE)
            least[is_nearer], nearest[is_nearer] = distance[is_nearer], place
        return nearest
