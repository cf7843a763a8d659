"""Where the hits' positions are among the node features, and in what units."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.excerpt import Excerpt
from heptrkx.data.rows import widened
from heptrkx.data.store import paths
from heptrkx.errors import InputError
from heptrkx.event.graph import Cartesian, Coordinates, Frame
from heptrkx.settings.data import DataSettings

_CHECKED_HITS = 1_000_000
SMALLEST_RADIUS, LARGEST_RADIUS = 5, 20_000  # mm, of a detector's outermost hits
LARGEST_Z = 40_000
_NEAR = 0.08  # of the range of phi; the median edge is far shorter


class FoundFrame(NamedTuple):
    frame: Frame | None
    # What the settings or the format say, if the values allow that. Runs are named after it.
    stated: Frame | None
    remark: str | None = None  # why the two differ, or why there is none


def find_frame(dataset: Dataset, excerpt: Excerpt, settings: DataSettings) -> FoundFrame:
    stated = settings.resolve_coordinates(dataset.coordinates)
    if stated is not None and max(stated.columns) >= dataset.node_features:
        raise InputError(
            f"data.coordinates ({stated}) needs more than the {dataset.node_features} node "
            f"features that {dataset.names[0]} has"
        )
    if settings.coordinates != "auto":
        return FoundFrame(stated, stated)
    usual = stated if stated and is_plausible(stated, _first_nodes(dataset)) else None
    frame = _by_names(settings.node_features or (), excerpt) or usual
    if frame is None and stated is not None:
        frame = _guess(excerpt)
    if frame and settings.units.length:
        frame = with_length(frame, settings.units.to_mm)
        return FoundFrame(frame, frame)
    if stated is None or usual or (frame and settings.node_features):
        return FoundFrame(frame, usual)
    problem = f"the features of {dataset.names[0]} cannot be the format's usual coordinates"
    outcome = "used as given; data.coordinates can say what they are"
    if frame:
        outcome = f"taken as {frame}. If that is wrong, change it: {as_setting(frame)}"
    return FoundFrame(frame, None, f"{problem} ({stated}), so they are {outcome}")


def is_plausible(frame: Frame, nodes: np.ndarray) -> bool:
    r, phi, _ = frame.of(nodes)
    return bool(((r >= 0) & (r < LARGEST_RADIUS) & (np.abs(phi) < 2.01 * np.pi)).all())


def with_length(frame: Frame, to_mm: float) -> Frame:
    if isinstance(frame, Cartesian):
        return dataclasses.replace(frame, scale=to_mm)
    return dataclasses.replace(frame, r_scale=to_mm, z_scale=to_mm)


def phi_scale_of(values: np.ndarray) -> float:
    """From how far a column of angles reaches: in units of pi, in radians or in degrees."""
    largest = np.abs(values).max(initial=0)
    return math.pi if 0.9 < largest < 1.001 else 1.0 if largest < 2.01 * math.pi else math.pi / 180


def as_setting(frame: Frame) -> str:
    """As it is typed in a shell, with only the columns that are not the usual."""
    fields = dataclasses.asdict(frame)
    usual = dataclasses.asdict(type(frame)())
    shown = {k: v for k, v in fields.items() if "scale" in k or v != usual[k]}
    values = ", ".join(f"{key}: {value:.8g}" for key, value in shown.items())
    return f"--set 'data.coordinates={{{values}}}'"


def _first_nodes(dataset: Dataset) -> np.ndarray:
    store = dataset.stores[0]
    count = min(store.count("nodes", 0), _CHECKED_HITS)
    return widened(store.tables[paths.NODE_FEATURES].read(0, count))


def _by_names(names: Sequence[str], excerpt: Excerpt) -> Frame | None:
    tidy = [name.lower().removeprefix("hit_") for name in names]
    if len(tidy) == excerpt.nodes.shape[1]:
        for kind, axes in ((Coordinates, ("r", "phi", "z")), (Cartesian, ("x", "y", "z"))):
            if set(axes) <= set(tidy):
                return _with_units(kind(*map(tidy.index, axes)), excerpt.nodes)
    return None


def _guess(excerpt: Excerpt) -> Frame | None:
    """The first three columns as cylindrical or Cartesian: whichever makes edges short in phi."""
    frames = [_with_units(kind, excerpt.nodes) for kind in (Coordinates(), Cartesian())]
    bends = {x: excerpt.usual_dphi(x) for x in frames if is_plausible(x, excerpt.nodes)}
    return min((x for x in bends if bends[x] < _NEAR), key=bends.__getitem__, default=None)


def _with_units(frame: Frame, nodes: np.ndarray) -> Frame:
    """mm or metres, by the size that the detector would have."""
    if isinstance(frame, Coordinates):
        frame = dataclasses.replace(frame, phi_scale=phi_scale_of(nodes[:, frame.phi]))
    radii = with_length(frame, 1.0).of(nodes)[0]
    return with_length(frame, 1.0 if radii.max(initial=0) > SMALLEST_RADIUS else 1000.0)
