"""An event's hits, as every reader of raw data gives them: in mm and GeV."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from heptrkx.data.geometry import Hits, pseudorapidity
from heptrkx.data.hits.detector import LAYER_BASE, layer_number
from heptrkx.data.indexing import rows_of
from heptrkx.errors import InputError
from heptrkx.graph import MAX_NODES, NOISE
from heptrkx.settings.data import UnitSettings

Table = Mapping[str, np.ndarray]

NO_LAYER = -1  # the layer of every hit of an event whose files give none


class RawEvent(NamedTuple):
    name: str
    hits: Hits
    hit_id: np.ndarray  # [N]
    particle_id: np.ndarray | None = None  # [N]; NOISE for noise; None without truth
    weight: np.ndarray | None = None  # [N] TrackML's weight of each hit
    # particle_id (sorted) and vz; and pt, eta and vr where any is known, with NaN for the rest.
    # vz and vr are where it was born, along the beam and from it.
    particles: dict[str, np.ndarray] | None = None
    module_id: np.ndarray | None = None  # [N]
    clusters: np.ndarray | None = None  # [N, 3], as data/hits/cells.py gives them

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


def event_of(name: str, table: Table, units: UnitSettings) -> RawEvent:
    """From `x`, `y` and `z`, and any of `hit_id`, `volume_id`, `layer_id` and `module_id`."""
    x, y, z = (table[axis] * units.to_mm for axis in "xyz")
    check_hit_count(len(x))
    if "hit_id" in table:
        check_unique("hit_id", table["hit_id"])
    layer = np.full(len(x), NO_LAYER)
    if "layer_id" in table:
        parts = {key: table.get(key, 0 * layer) for key in ("volume_id", "layer_id")}
        for key, values in parts.items():
            if ((values < 0) | (values >= LAYER_BASE)).any():
                raise InputError(f"{key} must be from 0 to {LAYER_BASE - 1:,}")
        layer = layer_number(**parts)
    hits = Hits(np.hypot(x, y), np.arctan2(y, x), z, layer)
    hit_id = table.get("hit_id", np.arange(len(x)))
    return RawEvent(name, hits, hit_id, module_id=table.get("module_id"))


def with_truth(
    event: RawEvent,
    particle_id: np.ndarray,
    units: UnitSettings,
    listed: Table | None = None,
    at_hits: Table | None = None,
) -> RawEvent:
    """With each hit's particle, and a table of those and of any others that are `listed`.

    Args:
        listed: `particle_id`, `px`, `py`, `pz`, and maybe `vx`, `vy` and `vz`.
        at_hits: `px`, `py` and `pz` at each hit. A particle that is not listed gets its first's.
    """
    ids = np.unique(particle_id)
    if listed is not None:
        check_unique("particle_id", listed["particle_id"])
        ids = np.union1d(ids, listed["particle_id"])
    ids = ids[ids != NOISE]
    known = {name: np.full(len(ids), np.nan) for name in ("px", "py", "pz", "vx", "vy", "vz")}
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
    if listed is not None or at_hits is not None:
        pt = np.hypot(known["px"], known["py"])
        particles |= {"pt": pt * units.to_gev, "eta": pseudorapidity(pt, known["pz"])}
    if listed is not None and {"vx", "vy"} <= listed.keys():
        particles["vr"] = np.hypot(known["vx"], known["vy"]) * units.to_mm
    return event._replace(particle_id=particle_id, particles=particles)


def _fill(known: dict[str, np.ndarray], ids: np.ndarray, table: Table) -> None:
    rows = rows_of(table["particle_id"], ids)
    for name in known.keys() & table.keys():
        known[name][rows[rows >= 0]] = table[name][rows >= 0]


def check_hit_count(count: int) -> None:
    if count > MAX_NODES:
        raise InputError(f"an event has more than the limit of {MAX_NODES:,} hits")


def check_unique(name: str, values: np.ndarray) -> None:
    distinct, counts = np.unique(values, return_counts=True)
    if (counts > 1).any():
        raise InputError(f"{name} {distinct[counts.argmax()]} appears more than once")
