"""Matching an event's layers to a model's by where they lie, whatever their ids."""

from dataclasses import replace

import numpy as np

from heptrkx.data.hits.trackml_layers import layer_ids
from heptrkx.data.indexing import evenly_spaced
from heptrkx.event.calibration import Calibration
from heptrkx.event.geometry import cartesian
from heptrkx.event.hits import Hits

_NEAR, _LEAST_NEAR = 0.08, 3.0  # as a share of a layer's r or z, and in mm
_BEYOND = 0.2  # of its length, that hits may lie beyond its ends
_GLANCE, _OF_A_LAYER = 200, 50  # hits that are looked at
_MOST_OF_A_LAYER, _MOST_OF_THE_EVENT = 0.8, 0.95  # of the hits, that must lie on the model's layers


def renumbered(hits: Hits, known: Calibration) -> tuple[Hits, str | None]:
    """Give the hits the ids of the `known` layers that they lie on, and say what has changed.

    Hits of another detector stay as they are, so that they are refused.
    """
    if not (
        len(hits) and hits.has_layers and any(x.shape in ("barrel", "disk") for x in known.surfaces)
    ):
        return hits, None
    numbers, rows = np.array([x.layer for x in known.surfaces]), evenly_spaced(len(hits), _GLANCE)
    distances = _distances(hits, rows, known)
    if (numbers[distances.argmin(axis=1)] == hits.layer[rows]).all():
        return hits, None
    own, which, counts = np.unique(hits.layer, return_inverse=True, return_counts=True)
    new, matched = own.copy(), 0
    for at, rows in enumerate(np.split(np.argsort(which, kind="stable"), np.cumsum(counts)[:-1])):
        distances = _distances(hits, rows[evenly_spaced(len(rows), _OF_A_LAYER)], known)
        fits = np.isfinite(distances).mean(axis=0) >= _MOST_OF_A_LAYER
        typical = np.where(fits, np.median(distances, axis=0), np.inf)
        # Its own id wins over a layer that is hardly nearer.
        if np.isfinite(typical).any():
            typical = np.where(numbers == own[at], typical / 2, typical + _LEAST_NEAR)
            new[at], matched = numbers[typical.argmin()], matched + counts[at]
    if matched < _MOST_OF_THE_EVENT * len(hits) or (new == own).all():
        return hits, None
    pairs = (
        "{}/{} is {}/{}".format(*layer_ids(a), *layer_ids(b))
        for a, b in zip(own, new, strict=True)
        if a != b
    )
    note = f"by where they lie, its volumes and layers are taken as the model's: {', '.join(pairs)}"
    return replace(hits, layer=new[which]), note


def _distances(hits: Hits, rows: np.ndarray, known: Calibration) -> np.ndarray:
    """Return [rows, surfaces] in mm, or infinity where a hit cannot be on that surface."""
    position = np.stack([hits.r[rows], hits.phi[rows], hits.z[rows]])
    x, y, z = known.local(cartesian(position)).T[..., None]
    shape = np.array([each.shape for each in known.surfaces])
    at, low, high = np.array([(each.at, each.low, each.high) for each in known.surfaces]).T
    r, is_disk = np.hypot(x, y), shape == "disk"
    across, along = np.abs(np.where(is_disk, z, r) - at), np.where(is_disk, r, z)
    beyond = np.abs(along - np.clip(along, low, high))
    is_near = (across < np.maximum(_NEAR * np.abs(at), _LEAST_NEAR)) & (
        beyond < _BEYOND * (high - low)
    )
    return np.where(is_near & (shape != "tube"), across + beyond, np.inf)
