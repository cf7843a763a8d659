"""Giving training events the faults of real detectors, so that a model withstands them."""

from dataclasses import replace

import numpy as np

from heptrkx.event.geometry import cartesian
from heptrkx.event.hits import Hits
from heptrkx.event.truth import Truth
from heptrkx.reconstruction.graphs.following.passes import BEAM_OFFSET

# Of each so many events, one is out of place, and one has dead modules and its beam off the axis.
_TURN = 4
# The spread, in mm along each axis, of whole layers and of single modules. They are taken in turn.
_SHIFTS = ((0.2, 0.0), (0.05, 0.05), (0.0, 0.2), (0.1, 0.0), (0.25, 0.1), (0.0, 0.05))
_DEAD = 0.1  # of the modules


def without_some_cells(hits: Hits, number: int) -> Hits:
    """Take the cells from a quarter of the event, so that no model needs any, however few its
    events are. `number` counts the events."""
    if hits.clusters is None:
        return hits
    keeps_cells = (hits.phi + number) % (2 * np.pi) > np.pi / 2
    return replace(hits, clusters=hits.clusters * keeps_cells[:, None])


def with_faults(hits: Hits, truth: Truth, number: int) -> tuple[Hits, Truth]:
    if number % 2 == 0 or not len(hits):
        return hits, truth
    rng, layer = np.random.default_rng(number), np.unique(hits.layer, return_inverse=True)[1]
    ids = hits.hit_id if hits.module_id is None else hits.module_id
    module = np.unique(
        np.unique(ids, return_inverse=True)[1] * (layer.max() + 1) + layer, return_inverse=True
    )[1]
    points = cartesian(hits.position)
    if number % _TURN == 3:
        is_alive = (rng.random(module.max() + 1) > _DEAD)[module]
        hits, truth = hits.take(is_alive), truth.take(is_alive)
        points = points[is_alive] + [rng.uniform(0, BEAM_OFFSET), 0, 0]
    else:
        for part, spread in zip(
            (layer, module), _SHIFTS[number // _TURN % len(_SHIFTS)], strict=True
        ):
            points += rng.normal(0, spread, (part.max() + 1, 3))[part]
    x, y, z = points.T
    return replace(hits, r=np.hypot(x, y), phi=np.arctan2(y, x), z=z), truth
