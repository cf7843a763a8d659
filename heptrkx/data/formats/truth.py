"""What files say of each hit beyond its features: ids, its particle's kinematics, its class."""

import logging
from collections.abc import Callable

import numpy as np

from heptrkx.data.formats.arrays import Arrays
from heptrkx.errors import InputError
from heptrkx.graph import MAX_CLASSES, NOISE, SPLITS, as_indices

log = logging.getLogger(__name__)

_USUAL = {
    "particle_id": ("pid", "hit_particle_id", "particle_id", "track_particle_id"),
    "hit_id": ("hit_id", "hid"),
    "hit_weight": ("hit_weight",),
    "pt": ("hit_particle_pt", "pt", "track_particle_pt"),
    "eta": ("hit_particle_eta", "eta_particle", "track_particle_eta", "eta"),
}
_MASKS = (["train_mask"], ["val_mask", "valid_mask"], ["test_mask"])


def hit_columns(
    arrays: Arrays, find: Callable[..., str | None], n_nodes: int, from_torch: bool
) -> dict[str, np.ndarray]:
    columns = {}
    for role, usual in _USUAL.items():
        if role == "eta" and "track_edges" in arrays:
            usual = usual[:-1]  # acorn's `eta` is the hit's own, seen from the origin
        if (name := find(role, *usual)) is None:
            continue
        values = _by_hit(arrays, name, n_nodes, role)
        if role.endswith("_id"):
            role, values = _exact_ids(role, name, values)
        # TrackML calls noise particle 0. Files with `pid` have renumbered particles from 0.
        if role == "particle_id" and values.dtype.kind == "i":
            zero_is_noise = name != "pid" and (from_torch or name in usual)
            values = np.where((values < 0) | ((values == 0) & zero_is_noise), NOISE, values)
        columns["weight" if role == "hit_weight" else role] = values
    return columns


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


def _exact_ids(role: str, name: str, values: np.ndarray) -> tuple[str, np.ndarray]:
    """Ids as integers. Floats too large to be exact are kept under another name."""
    if values.dtype.kind != "f":
        fits = values.dtype != np.uint64 or values.max(initial=0) < 2**63
        return role, values.astype(np.int64) if fits else values
    if not (np.isfinite(values) & (values == np.floor(values))).all():
        raise InputError(f"{name} must hold whole numbers")
    if np.abs(values).max(initial=0) <= 2.0 ** (np.finfo(values.dtype).nmant + 1):
        return role, values.astype(np.int64)
    log.warning(
        "%s is %s, in which different 64-bit ids collide: it is kept as %s_float, and is not "
        "used for track metrics",
        *(name, values.dtype, role),
    )
    return f"{role}_float", values
