"""Fitting a Geometry to true triplets, which are [3, T, 3]: three hits in turn, and x, y and z."""

from collections.abc import Callable

import numpy as np

from heptrkx.data.indexing import evenly_spaced
from heptrkx.event.geometry import Geometry, Order, Vector, depth_of

_MOST_TRIPLETS = 3000
_ORDERS: tuple[Order, ...] = ("axis", "radius", "distance")
_FILE_AXES = np.eye(3)[::-1]  # z first, so that it wins a tie
_LOPSIDED = 0.15  # the largest moment in phi of a detector that counts as symmetric
_OTHER_FIELD = 0.7  # in the logarithm: how much less tracks must bend along it than along the axis


def fit_geometry(triplets: np.ndarray) -> Geometry:
    """It is the file's own axis and origin wherever the tracks cannot tell another from those."""
    every, triplets = triplets, triplets[:, evenly_spaced(triplets.shape[1], _MOST_TRIPLETS)]
    noise = 3 / np.sqrt(triplets.shape[1])
    origin, axis = _source_line(triplets, 0.15 + noise)
    axes = _frame_around(axis)
    local = (every - origin) @ axes.T

    def kink(along: np.ndarray) -> float:
        return _typical_log(_kinks_along(triplets, _unit(along)))

    field = _unit(_minimum(kink, min(_directions(), key=kink), 0.1))
    field = next((x for x in _FILE_AXES if kink(x) < kink(field) + 0.15 + noise), field)
    follows_axis = kink(axis) < kink(field) + _OTHER_FIELD + noise
    phi = np.arctan2(local[1, :, 1], local[1, :, 0])
    lopsided = max(abs(np.exp(1j * k * phi).mean()) for k in (1, 2, 3, 4)) > _LOPSIDED + noise
    kinks = np.linalg.norm(turns(local), axis=1)
    stiff = local[:, kinks <= np.quantile(kinks, 0.75)]  # no order suits those that curl
    step = float(np.median(np.linalg.norm(np.diff(stiff, axis=0), axis=-1)))
    return Geometry(
        _vector(origin),
        (_vector(axes[0]), _vector(axes[1]), _vector(axes[2])),
        (0.0, 0.0, 1.0) if follows_axis else _vector(axes @ field),
        max(_ORDERS, key=lambda order: ordered_share(depth_of(stiff, order))),
        bool(follows_axis and not lopsided),
        step,
        max(float(np.median(depth_of(local, "radius"))), 1e-3 * step),
        max(float(np.sqrt(np.mean(local[..., 2] ** 2))), 1e-3 * step),
    )


def ordered_share(depth: np.ndarray) -> float:
    """Of the triplets whose [3, T] depths rise or fall throughout."""
    return float((np.diff(depth, axis=0).prod(axis=0) > 0).mean())


def turns(triplets: np.ndarray) -> np.ndarray:
    """[T, 3] how the direction changes at each middle hit."""
    first, second = _unit(np.diff(triplets, axis=0))
    return second - first


def _source_line(triplets: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """A point on it and its direction. Tracks circle it little, and do not bend along it."""

    def misfit(point: np.ndarray, axis: np.ndarray) -> float:
        ends = triplets[:2] - point
        radii = np.linalg.norm(np.cross(ends, axis), axis=-1).max(axis=0)
        sideways = np.cross(*ends) @ axis / (radii + 1e-9)
        return _typical_log(sideways) + _typical_log(_kinks_along(triplets, axis))

    centre = _crossing_point(triplets)
    size = np.median(np.linalg.norm(triplets[1] - triplets[0], axis=-1))
    start = min(_directions(), key=lambda axis: misfit(centre, axis))
    across = _frame_around(start)[:2]

    def line(moved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return centre + size * moved[:2] @ across, _unit(start + moved[2:] @ across)

    fitted = line(_minimum(lambda moved: misfit(*line(moved)), np.zeros(4), 0.05))
    plain = [(centre * axis, axis) for axis in _FILE_AXES]
    plain += [(fitted[0], axis) for axis in _FILE_AXES]
    return next((x for x in plain if misfit(*x) < misfit(*fitted) + 2 * tolerance), fitted)


def _crossing_point(triplets: np.ndarray) -> np.ndarray:
    """Where most of the tracks' lines pass closest. For parallel tracks, the middle of the hits."""
    points, heading = triplets[0], _unit(triplets[1] - triplets[0])
    across = np.eye(3) * (1 + 1e-6) - heading[:, :, None] * heading[:, None, :]
    weights, centre = np.ones(len(points)), points.mean(axis=0)
    for _ in range(10):
        weighted = across * weights[:, None, None]
        centre = np.linalg.solve(weighted.sum(axis=0), np.einsum("tij,tj->i", weighted, points))
        missed = np.linalg.norm(np.cross(points - centre, heading), axis=1)
        weights = 1 / (missed + np.median(missed) + 1e-9) ** 2
    return centre


def _kinks_along(triplets: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """[T] how the angle to this direction changes. It does not on a helix around it."""
    sines = np.linalg.norm(np.cross(_unit(triplets[2] - triplets[0]), direction), axis=1)
    return turns(triplets) @ direction / (sines + 1e-9)


def _typical_log(values: np.ndarray) -> float:
    """Of the middle half of their sizes, so that neither tail has a say."""
    sizes = np.sort(np.abs(values))
    return float(np.log(sizes[len(sizes) // 4 : len(sizes) - len(sizes) // 4] + 1e-7).mean())


def _minimum(function: Callable[[np.ndarray], float], start: np.ndarray, by: float) -> np.ndarray:
    from scipy.optimize import minimize  # slow to import

    simplex = np.vstack([start, start + by * np.eye(len(start))])
    options = {"initial_simplex": simplex, "xatol": 1e-5, "fatol": 1e-3, "maxfev": 600}
    return minimize(function, start, method="Nelder-Mead", options=options).x


def _directions(count: int = 150) -> np.ndarray:
    """The file's axes, and a spiral over half of the sphere."""
    z, phi = (np.arange(count) + 0.5) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    across = np.sqrt(1 - z**2)
    return np.vstack([_FILE_AXES, np.stack([across * np.cos(phi), across * np.sin(phi), z], 1)])


def _frame_around(axis: np.ndarray) -> np.ndarray:
    other = np.eye(3)[np.abs(axis).argmin()]
    first = _unit(other - axis * (other @ axis))
    return np.stack([first, np.cross(axis, first), axis])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def _vector(values: np.ndarray) -> Vector:
    x, y, z = values.tolist()
    return x, y, z
