"""What files say of each hit beyond its features: ids, its particle's kinematics, its class."""

import logging

import numpy as np

from heptrkx.data.formats.arrays import Arrays
from heptrkx.data.formats.ids import exact_ids, particle_ids
from heptrkx.data.formats.roles import Roles
from heptrkx.errors import InputError
from heptrkx.event.graph import MAX_CLASSES, SPLITS, EventGraph, as_indices
from heptrkx.settings.data import DataSettings, UnitSettings

log = logging.getLogger(__name__)

_USUAL = {
    "particle_id": ("pid", "hit_particle_id", "particle_id", "track_particle_id"),
    "hit_id": ("hit_id", "hid"),
    "hit_weight": ("hit_weight",),
    "pt": ("hit_particle_pt", "pt", "track_particle_pt"),
    "eta": ("hit_particle_eta", "eta_particle", "track_particle_eta", "eta"),
}
_MOST_GEV = 50  # a median pT above this is in MeV
_MASKS = (["train_mask"], ["val_mask", "valid_mask"], ["test_mask"])


def hit_columns(roles: Roles, graph: EventGraph, settings: DataSettings) -> dict[str, np.ndarray]:
    arrays = roles.arrays
    columns: dict[str, np.ndarray] = {}
    for role, usual in _USUAL.items():
        if role == "eta" and "track_edges" in arrays:
            usual = usual[:-1]  # acorn's `eta` is the hit's own, seen from the origin
        with roles.optional(role):
            if (name := roles.find(role, *usual)) is None:
                continue
            values = _by_hit(arrays, name, graph.n_nodes, role)
            if role == "particle_id":
                # TrackML calls noise particle 0. Files with `pid` often number particles from 0.
                zero_is_noise = name != "pid" and (roles.from_torch or name in usual)
                listed = roles.true_segments(graph.n_nodes)
                columns |= particle_ids(
                    name, values, graph, listed, settings.noise_id, zero_is_noise
                )
            elif role == "hit_id":
                columns |= exact_ids(role, name, values)
            elif role == "pt":
                columns[role] = _in_gev(name, values, settings.units)
            else:
                columns["weight" if role == "hit_weight" else role] = values
    return columns


def momentum_units(name: str, pt: np.ndarray, units: UnitSettings) -> UnitSettings:
    """The user's units, or MeV where these values of pT are too high to be in GeV."""
    if units.momentum is None and (pt > 0).any() and np.median(pt[pt > 0]) > _MOST_GEV:
        log.info(
            "the median of %s is over %d, so it is taken as MeV and converted to GeV. "
            "If it is GeV: --set data.units.momentum=GeV",
            *(name, _MOST_GEV),
        )
        return UnitSettings(momentum="MeV")
    return units


def _in_gev(name: str, pt: np.ndarray, units: UnitSettings) -> np.ndarray:
    units = momentum_units(name, pt, units)
    return pt if units.to_gev == 1 else pt / (1 / units.to_gev)


def node_classes(arrays: Arrays, labels: str | None, n_nodes: int) -> dict[str, np.ndarray]:
    """The columns `label` and `split`, as far as the file has them."""
    columns = {}
    if labels:
        values = arrays.column(labels, n_nodes, "nodes")
        known = np.where(values >= 0, values, 0)  # NaN and negative numbers mean unlabelled
        classes = as_indices(labels, known, MAX_CLASSES, "classes at most")
        columns["label"] = np.where(values >= 0, classes, -1)
    for names, code in zip(_MASKS, SPLITS.values(), strict=True):
        if name := arrays.first(*names):
            split = columns.setdefault("split", np.full(n_nodes, -1))
            mask = arrays.column(name, n_nodes, "nodes") != 0
            if (split[mask] >= 0).any():
                raise InputError(f"{name} shares a node with another split")
            split[mask] = code
    return columns


def _by_hit(arrays: Arrays, name: str, n_nodes: int, role: str) -> np.ndarray:
    """acorn gives a particle's values once for each of its true segments, in `track_edges`."""
    values = arrays[name]
    segments = arrays["track_edges"] if "track_edges" in arrays else np.empty(0)
    of_hits = name.startswith("hit_") or role.startswith("hit_") or name == "pid"
    if of_hits or values.ndim != 1 or segments.shape != (2, len(values)):
        return arrays.column(name, n_nodes, "nodes")
    if len(values) == n_nodes and not name.startswith("track_"):
        raise InputError(
            f"{name} has {n_nodes} values, as many as hits and as track_edges, so it cannot be "
            f"told which it describes; rename it to hit_{name} or track_{name}"
        )
    spread = np.zeros(n_nodes, values.dtype)
    for ends in segments:
        spread[as_indices("track_edges", ends, n_nodes, "nodes")] = values
    return spread
