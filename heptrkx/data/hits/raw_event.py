"""An event's hits, as every reader of raw data gives them: in mm and GeV."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from heptrkx.data.geometry import Hits, pseudorapidity, wrap
from heptrkx.data.hits.detector import layer_number
from heptrkx.data.indexing import rows_of
from heptrkx.data.tables.columns import check_row_count
from heptrkx.errors import InputError
from heptrkx.graph import NOISE
from heptrkx.settings.data import UnitSettings

log = logging.getLogger(__name__)

Table = Mapping[str, np.ndarray]

NO_LAYER = -1  # the layer of every hit of an event whose files give none
OF_PARTICLES = ("pt", "eta", "px", "py", "pz", "vx", "vy", "vz", "q")  # what truth may say of one


class RawEvent(NamedTuple):
    name: str
    hits: Hits
    hit_id: np.ndarray  # [N]
    particle_id: np.ndarray | None = None  # [N]; NOISE for noise; None without truth
    weight: np.ndarray | None = None  # [N] TrackML's weight of each hit
    # particle_id (sorted) and vz; and pt, eta, vr and q where any is known, with NaN for the rest.
    # vz and vr are where it was born, along the beam and from it.
    particles: dict[str, np.ndarray] | None = None
    module_id: np.ndarray | None = None  # [N]
    clusters: np.ndarray | None = None  # [N, 3], as data/hits/cells.py gives them
    unplaced: int = 0  # hits of its file that were left out, since they have no position

    @property
    def has_layers(self) -> bool:
        return not (self.hits.layer == NO_LAYER).any()

    def particle_rows(self) -> np.ndarray:
        """Each hit's row of `particles`, or -1."""
        assert self.particles is not None and self.particle_id is not None
        rows = np.searchsorted(self.particles["particle_id"], self.particle_id)
        return np.where(self.particle_id == NOISE, -1, rows)

    def without_truth(self) -> "RawEvent":
        return self._replace(particle_id=None, weight=None, particles=None)

    def take(self, rows: np.ndarray) -> "RawEvent":
        """These hits, with all the particles."""
        names = ("hit_id", "particle_id", "weight", "module_id", "clusters")
        by_hit = {name: getattr(self, name) for name in names}
        taken = {name: values[rows] for name, values in by_hit.items() if values is not None}
        return self._replace(hits=Hits(*(values[rows] for values in self.hits)), **taken)


def event_of(name: str, table: Table, units: UnitSettings, remedy: str = "") -> RawEvent:
    """From `z` with `x` and `y` or with `r` and `phi`, and any of `hit_id`, `volume_id`,
    `layer_id` and `module_id`."""
    z = table["z"] * units.to_mm
    check_row_count(len(z))
    if "hit_id" in table:
        check_unique("hit_id", table["hit_id"], remedy)
    if "layer_id" in table:
        layer = layer_number(table.get("volume_id", 0), table["layer_id"])
    else:
        layer = np.full(len(z), NO_LAYER)
    if "x" in table:
        x, y = (table[axis] * units.to_mm for axis in "xy")
        hits = Hits(np.hypot(x, y), np.arctan2(y, x), z, layer)
    else:
        hits = Hits(*_checked_polar(table["r"] * units.to_mm, table["phi"]), z, layer)
    hit_id = table["hit_id"] if "hit_id" in table else np.arange(len(z))
    return RawEvent(name, hits, hit_id, module_id=table.get("module_id"))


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
) -> RawEvent:
    """With each hit's particle, and a table of those and of any others that are `listed`.

    Args:
        listed: `particle_id`, and any of OF_PARTICLES.
        at_hits: any of OF_PARTICLES at each hit. A particle that is not listed gets its first's.
    """
    ids = np.unique(particle_id)
    if listed is not None:
        check_unique("particle_id", listed["particle_id"])
        ids = np.union1d(ids, listed["particle_id"])
    ids = ids[ids != NOISE]
    known = {name: np.full(len(ids), np.nan) for name in OF_PARTICLES}
    if at_hits is not None:
        inner_first = np.argsort(np.hypot(event.hits.r, event.hits.z))
        _, first = np.unique(particle_id[inner_first], return_index=True)
        first_hits = {name: values[inner_first[first]] for name, values in at_hits.items()}
        _fill(known, ids, first_hits | {"particle_id": particle_id[inner_first[first]]})
    if listed is not None:
        _fill(known, ids, listed)
    vz, unknown = known["vz"] * units.to_mm, np.isnan(known["vz"])
    vz[unknown] = 0 if unknown.all() else np.median(vz[~unknown])
    particles = {"particle_id": ids, "vz": vz}
    given = {*(listed or ()), *(at_hits or ())}
    if "pt" in given or {"px", "py"} <= given:
        pt = np.where(np.isnan(known["pt"]), np.hypot(known["px"], known["py"]), known["pt"])
        if (pt < 0).any():
            raise InputError(f"pt is {np.nanmin(pt):g}, but cannot be negative")
        particles["pt"] = pt * units.to_gev
        if given & {"pz", "eta"}:
            particles["eta"] = pseudorapidity(pt, known["pz"]) if "pz" in given else known["eta"]
    if {"vx", "vy"} <= given:
        particles["vr"] = np.hypot(known["vx"], known["vy"]) * units.to_mm
    if "q" in given:
        particles["q"] = known["q"]
    return event._replace(particle_id=particle_id, particles=particles)


def _fill(known: dict[str, np.ndarray], ids: np.ndarray, table: Table) -> None:
    rows = rows_of(table["particle_id"], ids)
    for name in known.keys() & table.keys():
        known[name][rows[rows >= 0]] = table[name][rows >= 0]


def check_unique(name: str, values: np.ndarray, remedy: str = "") -> None:
    if (values[1:] > values[:-1]).all():
        return
    distinct, counts = np.unique(values, return_counts=True)
    if (counts > 1).any():
        raise InputError(f"{name} {distinct[counts.argmax()]} appears more than once{remedy}")
