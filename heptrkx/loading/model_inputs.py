"""Choosing what a built-in model derives from the hits' positions: `model.inputs`."""

import logging

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.geometry_fit import fit_geometry, ordered_share, turns
from heptrkx.data.indexing import chained, evenly_spaced
from heptrkx.data.profile import Profile
from heptrkx.data.store import paths
from heptrkx.errors import InputError
from heptrkx.event.geometry import Geometry, cartesian, depth_of
from heptrkx.event.graph import Frame
from heptrkx.settings.sections import ModelSettings

log = logging.getLogger(__name__)

_GRAPHS, _LARGEST = 40, 2_000_000  # the most that are read, and their most nodes or edges
_FEWEST_TRIPLETS, _ENOUGH_TRIPLETS = 30, 3000
_MOST_TRUE_EDGES = 30  # at a hit; it is no track's if it has more
_OUTWARDS = 0.9  # of the triplets run outwards in r, in any barrel
_ASKEW = 0.3  # the sine of the angle between a track and the plane through it and z
_STRAIGHT = 0.1  # radians at a hit; if tracks typically turn by more, they are not tracks


def geometry_for(
    model: ModelSettings, train: Dataset, frame: Frame | None, profile: Profile
) -> Geometry | None:
    """None stands for a barrel around z, in a solenoid."""
    if model.inputs == "barrel" or not model.built_in:
        return None
    if frame and (built := profile.geometry):
        return built
    triplets = _true_triplets(train, frame) if frame else np.zeros((3, 0, 3))
    if triplets.shape[1] < _FEWEST_TRIPLETS:
        if model.inputs == "fitted":
            raise InputError(
                f"model.inputs=fitted needs the hits' positions and {_FEWEST_TRIPLETS} pairs of "
                f"true edges that follow each other, and {train.label} has {triplets.shape[1]}"
            )
        return None
    if model.inputs == "auto" and not _are_of_another_geometry(triplets):
        return None
    geometry = fit_geometry(triplets)
    log.info("the model's inputs are fitted to this detector: %s", geometry)
    return geometry


def _are_of_another_geometry(triplets: np.ndarray) -> bool:
    """Whether these are smooth tracks, and do not run outwards from z as those of a barrel do."""
    if np.median(np.linalg.norm(turns(triplets), axis=1)) > _STRAIGHT:
        return False
    radius, chord = depth_of(triplets, "radius"), triplets[2] - triplets[0]
    sideways = np.abs(np.cross(triplets[1], chord)[:, 2])
    askew = sideways > _ASKEW * radius[1] * np.linalg.norm(chord, axis=1)
    return bool(ordered_share(radius) < _OUTWARDS or askew.mean() > 0.5)


def _true_triplets(dataset: Dataset, frame: Frame) -> np.ndarray:
    """[3, T, 3] two true edges that meet at a hit and go on, however each is written."""
    small = np.maximum(dataset.n_nodes, dataset.n_edges) <= _LARGEST
    usable, found = np.flatnonzero(small & dataset.has(paths.LABELS)), [np.zeros((3, 0, 3))]
    for graph_id in usable[evenly_spaced(len(usable), _GRAPHS)]:
        true = dataset.ends(graph_id)[:, dataset.rows(paths.LABELS, graph_id)]
        true = np.hstack([true, true[::-1]])
        true = true[:, (np.bincount(true[0])[true] <= _MOST_TRUE_EDGES).all(axis=0)]
        hits = chained(true[:, evenly_spaced(true.shape[1], 10 * _ENOUGH_TRIPLETS)], true)
        hits = hits[:, hits[0] < hits[2]]
        points = cartesian(frame.of(dataset.rows(paths.NODE_FEATURES, graph_id)))[hits]
        found.append(points[:, np.diff(points, axis=0).prod(axis=0).sum(axis=1) > 0])
        if sum(each.shape[1] for each in found) >= _ENOUGH_TRIPLETS:
            break
    return np.concatenate(found, axis=1)
