"""Pairs of hits from the embedding: each hit aims at a point, and is paired with those near it.

A perceptron gives each hit its own place, the place that it aims at, and a zoom. Two further
coordinates are the hit's direction around the axis, which so need not be learned. The distance of a
pair is that from aim to place, times the zoom. models/embedding.py trains the same.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from heptrkx.event.detector import Detector
from heptrkx.reconstruction.graphs.builder import Weights
from heptrkx.reconstruction.graphs.learned.search import frame_of, local_of
from heptrkx.reconstruction.graphs.triplet_search import layers_of, outputs_of
from heptrkx.reconstruction.hit_table import HitTable

DIMENSIONS = 4
CLOSE = 6.0  # a pair's logit is this less its distance
ZOOM = 3.0  # the logarithm of the zoom, before training
_AT_ONCE = 16_384  # hits


class Reach(NamedTuple):
    """Which neighbours a hit is paired with."""

    distance: float
    most: int


class Pairs(NamedTuple):
    """Pairs of neighbours, sorted by their earlier hit and then by their distance."""

    ends: np.ndarray  # int32 [2, P]
    distance: np.ndarray  # [P]
    rank: np.ndarray  # [P] among the earlier hit's neighbours, from 0


def inputs_of(local: np.ndarray, detector: Detector) -> np.ndarray:
    """Compute the perceptron's [N, F] inputs from the hits' [N, 3] fitted coordinates."""
    (u, v, w), (geometry, extent) = local.T, frame_of(detector)
    r = np.hypot(u, v) + 1e-3 * geometry.width
    columns = [
        np.interp(geometry.depth(local), extent.depths, np.linspace(-2, 2, len(extent.depths))),
        np.log(r / geometry.width),
        r / geometry.width - 1,
        w / geometry.reach,
        np.arcsinh(w / r) / 2,
    ]
    if not geometry.symmetric:
        columns += [u / geometry.width, v / geometry.width]
    return np.stack(columns, axis=1).astype(np.float32)


def circle_of(local: np.ndarray) -> np.ndarray:
    """Return [N, 2] the hits' directions around the axis."""
    phi = np.arctan2(local[:, 1], local[:, 0])
    return np.stack([np.cos(phi), np.sin(phi)], axis=1)


def pair_features(table: HitTable, detector: Detector, pairs: np.ndarray) -> np.ndarray:
    """Compute the [P, 2 F + 1] training inputs of [P, 2] earlier and later hits."""
    ends = local_of(table)[pairs.T]
    chord = np.linalg.norm(circle_of(ends[0]) - circle_of(ends[1]), axis=1, keepdims=True)
    return np.hstack([*(inputs_of(end, detector) for end in ends), chord]).astype(np.float32)


def embedded(
    weights: Weights, inputs: np.ndarray, circle: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the hits' [N, D + 2] aims and places, and their [N] zooms."""
    outputs = outputs_of(layers_of(weights), inputs)
    aim, place, zoom = np.split(outputs, [DIMENSIONS, 2 * DIMENSIONS], axis=1)
    circle = circle * np.exp(weights["circle"])
    zoom = np.exp(ZOOM + 3 * np.tanh(zoom[:, 0] / 3))
    return np.hstack([aim, circle]), np.hstack([place, circle]), zoom


def neighbours(
    table: HitTable, detector: Detector, weights: Weights, reach: Reach, threads: int
) -> Pairs:
    """Pair each hit with those near its aim that lie deeper than it, and not just beside it."""
    usable, geometry = np.flatnonzero(table.is_original).astype(np.int32), frame_of(detector)[0]
    local, columns = local_of(table)[usable], [table.values[name].copy() for name in "uvw"]
    aim, place, zoom = embedded(weights, inputs_of(local, detector), circle_of(local))
    tree, depth = KDTree(place), np.append(geometry.depth(local), -np.inf)
    parts = [Pairs(np.zeros((2, 0), np.int32), np.zeros(0, np.float32), np.zeros(0, np.int16))]
    for start in range(0, len(usable), _AT_ONCE):
        own = slice(start, min(start + _AT_ONCE, len(usable)))
        furthest = reach.distance / zoom[own].min()
        apart, near = tree.query(aim[own], range(1, reach.most + 1), 0, 2, furthest, threads)
        apart *= zoom[own, None]
        wanted = (apart <= reach.distance) & (depth[near] > depth[own, None])
        hit, rank = np.nonzero(wanted)
        ends = usable[np.stack([start + hit, near[wanted]])]
        lengths = sum(np.square(x[ends[1]] - x[ends[0]]) for x in columns)
        found = ends, apart[wanted].astype(np.float32), rank.astype(np.int16)
        parts.append(Pairs(*(x[..., lengths > geometry.short_step**2] for x in found)))
    return Pairs(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))
