"""An event's hits, as every reader of raw data gives them: in mm and GeV."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from heptrkx.data.hits.shared_hits import particles_of_hits
from heptrkx.data.hits.trackml_layers import layer_number
from heptrkx.data.indexing import rows_of
from heptrkx.data.tables.columns import check_row_count
from heptrkx.errors import InputError
from heptrkx.event.geometry import pseudorapidity, wrap
from heptrkx.event.graph import NOISE
from heptrkx.event.hits import NO_LAYER, Hits
from heptrkx.event.truth import BY, Truth
from heptrkx.settings.data import UnitSettings

log = logging.getLogger(__name__)

Table = Mapping[str, np.ndarray]

OF_PARTICLES = ("pt", "eta", "px", "py", "pz", "vx", "vy", "vz", "q")  # what truth may say of one


class RawEvent(NamedTuple):
    hits: Hits
    truth: Truth | None = None

    def take(self, rows: np.ndarray) -> "RawEvent":
        return RawEvent(self.hits.take(rows), self.truth and self.truth.take(rows))

    def with_clusters(self, clusters: np.ndarray | None) -> "RawEvent":
        return self._replace(hits=dataclasses.replace(self.hits, clusters=clusters))


def event_of(name: str, table: Table, units: UnitSettings) -> RawEvent:
    """From `z` with `x` and `y` or with `r` and `phi`, and any of `hit_id`, `volume_id`,
    `layer_id` and `module_id`."""
    z = table["z"] * units.to_mm
    check_row_count(len(z))
    if "hit_id" in table:
        check_unique("hit_id", table["hit_id"])
    if "layer_id" in table:
        layer = layer_number(table.get("volume_id", 0), table["layer_id"])
    else:
        layer = np.full(len(z), NO_LAYER)
    if "x" in table:
        x, y = (table[axis] * units.to_mm for axis in "xy")
        r, phi = np.hypot(x, y), np.arctan2(y, x)
    else:
        r, phi = _checked_polar(table["r"] * units.to_mm, table["phi"])
    hit_id = table["hit_id"] if "hit_id" in table else np.arange(len(z))
    return RawEvent(Hits(r, phi, z, layer, hit_id, table.get("module_id"), name=name))


def _checked_polar(r: np.ndarray, phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if (r < 0).any():
        raise InputError(f"r is {r.min():g}, but a distance from the beam cannot be negative")
    if (widest := np.abs(phi).max(initial=0)) > 2.001 * np.pi:
        raise InputError(f"phi reaches {widest:g}, but must be in radians")
    return r, np.where(np.abs(phi) > np.pi, wrap(phi), phi)


def placed_rows(table: Table) -> np.ndarray:
    """bool [N] which hits have a position. ACTS writes NaN for one that was not measured."""
    missing = {key: np.isnan(table[key]) for key in ("x", "y", "r", "phi", "z") if key in table}
    unplaced = np.all(list(missing.values()), axis=0)
    for key, gaps in missing.items():
        if len(rows := np.flatnonzero(gaps & ~unplaced)):
            raise InputError(f"{key} is empty or NaN for hit {rows[0]}, counted from 0")
    if unplaced.any():
        log.warning("hits whose position is NaN or empty are left out")
    return ~unplaced


def with_truth(
    event: RawEvent,
    particle_id: np.ndarray,
    units: UnitSettings,
    listed: Table | None = None,
    at_hits: Table | None = None,
    weight: np.ndarray | None = None,
    row_hits: np.ndarray | None = None,
) -> RawEvent:
    """With each hit's particle, and a table of those and of any others that are `listed`.

    Args:
        listed: `particle_id`, and any of OF_PARTICLES.
        at_hits: any of OF_PARTICLES at each hit. A particle that is not listed gets its first's.
        row_hits: the hit of each row of those arrays, if a hit may have several.
    """
    row_hits = np.arange(len(particle_id)) if row_hits is None else row_hits
    ids = np.unique(particle_id)
    if listed is not None:
        check_unique("particle_id", listed["particle_id"])
        ids = np.union1d(ids, listed["particle_id"])
    ids = ids[ids != NOISE]
    users = [name for name in listed or () if name.startswith(BY)]
    known = {name: np.full(len(ids), np.nan) for name in (*OF_PARTICLES, *users)}
    has_turned = np.zeros(len(ids), bool)
    if at_hits is not None:
        inner_first = np.argsort(np.hypot(event.hits.r, event.hits.z)[row_hits])
        _, first = np.unique(particle_id[inner_first], return_index=True)
        first_hits = {name: values[inner_first[first]] for name, values in at_hits.items()}
        _fill(known, ids, first_hits | {"particle_id": particle_id[inner_first[first]]})
        if "px" in at_hits:  # one that changes from hit to hit is not that at the vertex
            rows = rows_of(particle_id, ids)
            has_turned[rows[(rows >= 0) & (at_hits["px"] != np.append(known["px"], 0)[rows])]] = (
                True
            )
    if listed is not None:
        _fill(known, ids, listed)
        has_turned &= ~np.isin(ids, listed["particle_id"] if "px" in listed else [])
    vz, unknown = known["vz"] * units.to_mm, np.isnan(known["vz"])
    vz[unknown] = 0 if unknown.all() else np.median(vz[~unknown])
    particles = {"particle_id": ids, "vz": vz} | {name: known[name] for name in users}
    given = {*(listed or ()), *(at_hits or ())}
    if "pt" in given or {"px", "py"} <= given:
        pt = np.where(np.isnan(known["pt"]), np.hypot(known["px"], known["py"]), known["pt"])
        if (pt < 0).any():
            raise InputError(f"pt is {np.nanmin(pt):g}, but cannot be negative")
        particles["pt"] = pt * units.to_gev
        if given & {"pz", "eta"}:
            particles["eta"] = pseudorapidity(pt, known["pz"]) if "pz" in given else known["eta"]
    if {"px", "py"} <= given:
        particles["phi"] = np.where(has_turned, np.nan, np.arctan2(known["py"], known["px"]))
    if {"vx", "vy"} <= given:
        particles["vr"] = np.hypot(known["vx"], known["vy"]) * units.to_mm
    if {"vx", "vy", "vz"} <= given:  # these two are known only where the whole vertex is
        particles |= {x: np.where(unknown, np.nan, known[x] * units.to_mm) for x in ("vx", "vy")}
    if "q" in given:
        particles["q"] = known["q"]
    first, others = particles_of_hits(particle_id, row_hits, event.hits.hit_id)
    if weight is not None and others is not None:
        weight = np.bincount(row_hits, weight) / np.bincount(row_hits)
    return event._replace(truth=Truth(first, particles, weight, shared_with=others))


def _fill(known: dict[str, np.ndarray], ids: np.ndarray, table: Table) -> None:
    rows = rows_of(table["particle_id"], ids)
    for name in known.keys() & table.keys():
        known[name][rows[rows >= 0]] = table[name][rows >= 0]


def check_unique(name: str, values: np.ndarray) -> None:
    if (values[1:] > values[:-1]).all():
        return
    distinct, counts = np.unique(values, return_counts=True)
    if (counts > 1).any():
        raise InputError(f"{name} {distinct[counts.argmax()]} appears more than once")
