"""Pairs of hits from the embedding: each hit aims at a point, and is paired with those near it.

A perceptron gives each hit its own place, the place that it aims at, and a zoom. Two further
coordinates are the hit's direction around the axis, which so need not be learned. The distance of a
pair is that from aim to place, times the zoom. models/embedding.py trains the same.
"""

from typing import NamedTuple

import numpy as np

from heptrkx.event.detector import Detector
from heptrkx.event.geometry import Geometry
from heptrkx.reconstruction.graphs.builder import Weights
from heptrkx.reconstruction.graphs.learned.search import frame_of, local_of
from heptrkx.reconstruction.graphs.triplet_search import layers_of, outputs_of
from heptrkx.reconstruction.hit_table import HitTable
from heptrkx.system import native

DIMENSIONS = 4
CLOSE = 6.0  # a pair's logit is this less its distance
ZOOM = 3.0  # the logarithm of the zoom, before training


class Reach(NamedTuple):
    """Which neighbours a hit is paired with."""

    distance: float
    most: int


class Pairs(NamedTuple):
    """Pairs of neighbours, sorted by their earlier hit and then by their distance."""

    ends: np.ndarray  # int32 [2, P]
    distance: np.ndarray  # [P]
    rank: np.ndarray  # [P] among the earlier hit's neighbours, from 0


def inputs_of(table: HitTable, detector: Detector) -> np.ndarray:
    """Compute the perceptron's [N, F] inputs."""
    local, (geometry, extent) = local_of(table), frame_of(detector)
    u, v, w = local.T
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
    if table.features:
        columns += [*table.features.of_hits.T]
    return np.stack(columns, axis=1).astype(np.float32)


def circle_of(local: np.ndarray) -> np.ndarray:
    """Return [N, 2] the hits' directions around the axis."""
    phi = np.arctan2(local[:, 1], local[:, 0])
    return np.stack([np.cos(phi), np.sin(phi)], axis=1)


def pair_features(table: HitTable, detector: Detector, pairs: np.ndarray) -> np.ndarray:
    """Compute the [P, 2 F + 1] training inputs of [P, 2] earlier and later hits."""
    ends = local_of(table)[pairs.T]
    chord = np.linalg.norm(circle_of(ends[0]) - circle_of(ends[1]), axis=1, keepdims=True)
    return np.hstack([*inputs_of(table, detector)[pairs.T], chord]).astype(np.float32)


class Embedded(NamedTuple):
    """The rows of a hit table in the embedding."""

    aim: np.ndarray  # float32 [N, D + 2]
    place: np.ndarray  # likewise
    zoom: np.ndarray  # float32 [N]
    local: np.ndarray  # [N, 3] in the fitted geometry
    geometry: Geometry

    @classmethod
    def of(cls, table: HitTable, detector: Detector, weights: Weights) -> "Embedded":
        outputs, local = outputs_of(layers_of(weights), inputs_of(table, detector)), local_of(table)
        aim, place, zoom = np.split(outputs, [DIMENSIONS, 2 * DIMENSIONS], axis=1)
        circle = (circle_of(local) * np.exp(weights["circle"])).astype(np.float32)
        zoom = np.exp(ZOOM + 3 * np.tanh(zoom[:, 0] / 3))
        return cls(
            np.hstack([aim, circle]), np.hstack([place, circle]), zoom, local, frame_of(detector)[0]
        )

    def neighbours(self, usable: np.ndarray, reach: Reach, threads: int) -> Pairs:
        """Pair each hit that is marked with those near its aim that are marked too, lie deeper than
        it, and are not just beside it."""
        rows = np.flatnonzero(usable).astype(np.int32)
        near = np.empty((len(rows), reach.most), np.int32)
        apart = np.empty(near.shape, np.float32)
        given = self.aim[rows], self.place[rows], reach.distance / self.zoom[rows]
        if native.call("find_neighbours", *given, len(rows), reach.most, threads, near, apart):
            raise MemoryError
        depth = np.append(self.geometry.depth(self.local[rows]), -np.inf)
        hit, rank = np.nonzero(wanted := depth[near] > depth[:-1, None])
        ends = rows[np.stack([hit, near[wanted]])]
        lengths = sum(np.square(x[ends[1]] - x[ends[0]]) for x in self.local.T.copy())
        found = ends, apart[wanted] * self.zoom[ends[0]], rank.astype(np.int16)
        return Pairs(*(x[..., lengths > self.geometry.short_step**2] for x in found))
