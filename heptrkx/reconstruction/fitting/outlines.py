"""The shapes of a detector's layers, as their hits outline them."""

from itertools import pairwise

import numpy as np

from heptrkx.event.calibration import EVERY_SECTOR, PASSIVE, Shape, Surface
from heptrkx.event.geometry import Vector, cartesian, wrap
from heptrkx.event.hits import NO_LAYER

_THIN = 0.4  # the most that a surface is deep, as a share of its length
_TAIL = 0.001  # of the hits, which may lie beyond each end
_SECTORS, _TELLING_HITS = 32, 10  # in each sector on average, for an empty one to be a gap
_PIPE = 0.6  # of the innermost radius: where the beam pipe is taken to be
_APART = 1.1  # the least ratio of two barrels' radii that leaves room for a support between them
_ENDLESS = 1e6  # mm


def outline_layers(layer: np.ndarray, points: np.ndarray) -> list[Surface]:
    """Return a surface for each layer of these [N, 3] hits, and tubes where supports may be."""
    r, phi, z = np.hypot(*points.T[:2]), np.arctan2(points[:, 1], points[:, 0]), points[:, 2]
    order = np.argsort(layer, kind="stable")
    numbers, starts = np.unique(layer[order], return_index=True)
    layers = [
        _outline(number, r[rows], phi[rows], z[rows])
        for number, rows in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True)
    ]
    barrels = sorted(each.at for each in layers if each.shape == "barrel")
    radii = [_PIPE * float(np.quantile(r, _TAIL) if not barrels else barrels[0])]
    radii += [(inner + outer) / 2 for inner, outer in pairwise(barrels) if outer > _APART * inner]
    return layers + [Surface(PASSIVE, "tube", at, -_ENDLESS, _ENDLESS) for at in radii]


def _outline(number: int, r: np.ndarray, phi: np.ndarray, z: np.ndarray) -> Surface:
    ends = np.quantile([r, z], [_TAIL, 1 - _TAIL], axis=1).T
    depth, length = np.sort(np.ptp(ends, axis=1))
    shape: Shape = "barrel" if np.ptp(ends[0]) < np.ptp(ends[1]) else "disk"
    if number == NO_LAYER or not depth <= _THIN * length or not length:
        shape = "cloud"
    across, (low, high) = (z, ends[0]) if shape == "disk" else (r, ends[1])
    counts, sectors = np.histogram(phi, _SECTORS, (-np.pi, np.pi))[0], EVERY_SECTOR
    if counts.mean() >= _TELLING_HITS:
        is_covered = counts > 0.3 * np.quantile(counts, 0.8)
        sectors = int(is_covered @ (1 << np.arange(_SECTORS)))
    surface = Surface(number, shape, float(across.mean()), float(low), float(high), sectors)
    return (
        _with_extents(surface, r, phi) if shape == "disk" and sectors != EVERY_SECTOR else surface
    )


def _with_extents(disk: Surface, r: np.ndarray, phi: np.ndarray) -> Surface:
    """A straight edge cuts each sector at another r."""
    sector = np.minimum((phi + np.pi) * (_SECTORS / 2 / np.pi), _SECTORS - 1).astype(int)
    each = [r[sector == at] for at in range(_SECTORS)]
    extents = [(round(x.min(), 2), round(x.max(), 2)) if len(x) > 2 else (0.0, 0.0) for x in each]
    sectors = sum(1 << at for at, (_, high) in enumerate(extents) if high)
    return disk._replace(sectors=sectors, extents=extents)


def module_centres(module_id: np.ndarray, points: np.ndarray) -> list[Vector]:
    """Return the middle, in r, phi and z, of each module of one layer."""
    ids, first, module = np.unique(module_id, return_index=True, return_inverse=True)
    own = np.stack(
        [np.hypot(*points.T[:2]), np.arctan2(points[:, 1], points[:, 0]), points[:, 2]], 1
    )
    offset, low, high = own - own[first][module], np.zeros((len(ids), 3)), np.zeros((len(ids), 3))
    offset[:, 1] = wrap(offset[:, 1])
    np.minimum.at(low, module, offset)
    np.maximum.at(high, module, offset)
    return cartesian((own[first] + (low + high) / 2).T).round(1).tolist()
