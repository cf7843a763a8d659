"""Fitting the magnetic field to how true tracks turn at each of their hits.

The turn between two chords is the integral of q/p t x B along them, and so is linear in the field.
A solenoid is a sum of current loops and a uniform field, which obeys Maxwell's equations. A field
across the beam is a function of z alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from heptrkx.event.calibration import BENDING, Calibration, Field
from heptrkx.event.current_loop import loop_field
from heptrkx.event.geometry import cartesian
from heptrkx.reconstruction.fitting.sample import Sample

_BESIDE = 0.2  # of a track's mean step: hits that are nearer to each other are one crossing
_GENTLE = 0.3  # radians: the sharpest turn that is fitted, if enough are gentler
_FEWEST_TURNS, _FEWEST_PAIRS, _TELLING_TURNS = 20, 50, 30
_SAME_WAY = 0.65  # the share of a track's successive turns that go the same way, if it bends
_GUESS = 2.0  # T
_GRID, _BUMPS = (12, 81), 14  # points in r and z; loops or hat functions along z
_MOST_TURNS, _ROUNDS, _SHIFTS = 40_000, 8, 4
_BUMP_TESLA = 1.0  # about the most that one of them is expected to add
_SIGNIFICANT = 10  # the fall in chi2 that each further coefficient must bring
_ACROSS = 0.05  # of the field: a smaller part across the beam is taken to be none

Basis = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from [N] r and z to [N, K, 4] fields


@dataclass(frozen=True)
class _Turns:
    points: np.ndarray  # [3, T, 3] three successive crossings of a track
    track: np.ndarray  # [T]
    place: np.ndarray  # [T] how many turns of its track came before
    layer: np.ndarray  # [T] of the middle one

    @classmethod
    def of(cls, sample: Sample, frame: Calibration) -> "_Turns":
        hits, tracks = sample.track_hits, sample.tracks
        vertices = np.column_stack([tracks.columns[axis] for axis in ("vx", "vy", "vz")])
        known = np.flatnonzero(np.isfinite(vertices).all(axis=1))  # each is its track's first point
        starts = tracks.offsets[known]
        points = frame.local(np.insert(cartesian(hits.position), starts, vertices[known], axis=0))
        track, layer = np.insert(tracks.track_rows, starts, known), np.insert(hits.layer, starts, 0)
        step = np.linalg.norm(np.diff(points, axis=0, prepend=0), axis=1)
        is_first = np.diff(track, prepend=-1) > 0
        mean = np.bincount(track, step * ~is_first) / (np.bincount(track) - 1)
        rows = np.flatnonzero(is_first | (step > _BESIDE * mean[track]))
        triplets = np.stack([rows[:-2], rows[1:-1], rows[2:]])
        triplets = triplets[:, track[triplets[0]] == track[triplets[2]]]
        owner = track[triplets[0]]
        place = np.arange(len(owner)) - np.searchsorted(owner, owner)
        return cls(points[triplets], owner, place, layer[triplets[1]])

    def take(self, rows: np.ndarray) -> "_Turns":
        return _Turns(self.points[:, rows], self.track[rows], self.place[rows], self.layer[rows])

    @property
    def kinks(self) -> np.ndarray:
        """[T, 3] the change of direction."""
        return np.diff(_unit(np.diff(self.points, axis=0)), axis=0)[0]

    @property
    def heading(self) -> np.ndarray:
        return _unit(_unit(np.diff(self.points, axis=0)).sum(axis=0))

    def around(self, axis: np.ndarray) -> np.ndarray:
        """[T] the turn, in the sense in which a field along the axis turns a positive particle."""
        return (self.kinks * _unit(np.cross(self.heading, axis))).sum(axis=1)


def fit_field(sample: Sample, frame: Calibration, likely_axis: np.ndarray) -> Field:
    """Without true momenta, it only tells whether tracks bend around the `likely_axis`."""
    if not len(sample.tracks):
        return Field.uniform(_GUESS * likely_axis, "unknown")
    turns, charge = _Turns.of(sample, frame), sample.tracks.columns["q"]
    bending = turns.around(likely_axis)
    same_way = (bending[1:] * bending[:-1] > 0)[turns.place[1:] > 0]
    bends = same_way.mean() > _SAME_WAY if len(same_way) >= _FEWEST_PAIRS else None
    if not (has_sign := bool(np.nan_to_num(charge).any())):
        charge = np.sign(np.bincount(turns.track, bending, len(charge)))
    qop = np.nan_to_num(charge * sample.inverse_momenta())[turns.track]
    if np.count_nonzero(qop) >= _FEWEST_TURNS and (has_sign or bends is None or bends):
        sharpness = np.linalg.norm(turns.kinks, axis=1)
        rows = (qop != 0) & (sharpness <= max(_GENTLE, np.quantile(sharpness[qop != 0], 0.3)))
        rows &= turns.track % -(-rows.sum() // _MOST_TURNS) == 0
        if field := _best_field(_Regression(turns.take(rows), qop[rows]), turns.points):
            return replace(field, has_sign=has_sign)
        bends = bool(bends)
    return Field.uniform(_GUESS * likely_axis * (bends is None or bends), "unknown")


def _best_field(regression: "_Regression", points: np.ndarray) -> Field | None:
    """Choose the simplest field that explains the turns, or None if none does."""
    widest, z = np.hypot(points[..., 0], points[..., 1]).max(), points[..., 2]
    middle, half = (z.max() + z.min()) / 2, max(0.55 * np.ptp(z), 1.0)
    places, centre = middle + half * np.linspace(-1.2, 1.2, _BUMPS), np.zeros(2)
    along, *across = regression.solve(regression.design(_uniform([1, 2, 3])), 3).coefficients
    is_coil = np.hypot(*across) <= _ACROSS * abs(along)
    plain = _uniform([1] if is_coil else [1, 2, 3])
    bumps = _loops(max(1.7 * widest, 0.45 * half), places) if is_coil else _hats(places)

    def shaped(r: np.ndarray, z: np.ndarray) -> np.ndarray:
        return np.hstack([plain(r, z), bumps(r, z)])

    free = (simplest := regression.design(plain)).shape[1]
    best = regression.solve(design := regression.design(shaped), free)
    if not regression.bends_more_than_it_scatters(design @ best.coefficients, best):
        return None
    if regression.chi2(simplest, best) - best.chi2 < _SIGNIFICANT * (design.shape[1] - free):
        tesla = regression.solve(simplest, free).coefficients @ plain(np.zeros(4), np.zeros(4))
        return Field(tesla.reshape(2, 2, 4), "fitted")
    for _ in range(_SHIFTS if is_coil else 0):  # a coil need not be centred on the beam
        slopes = [regression.design(shaped, centre + step) - design for step in np.eye(2)]
        shifted = regression.solve(np.column_stack([*(slopes @ best.coefficients), design]), 3)
        if regression.chi2(design, shifted) - shifted.chi2 < 2 * _SIGNIFICANT:
            break
        centre = np.clip(centre + shifted.coefficients[:2], -0.4 * widest, 0.4 * widest)
        best = regression.solve(design := regression.design(shaped, centre), free)
    radii = np.linspace(0, 1.05 * widest + np.hypot(*centre), _GRID[0])
    heights = np.linspace(middle - half, middle + half, _GRID[1])
    grid = (each.ravel() for each in np.meshgrid(radii, heights, indexing="ij"))
    tesla = (best.coefficients @ shaped(*grid)).reshape(*_GRID, 4)
    steps = float(radii[1]), float(heights[0]), float(heights[1] - heights[0])
    return Field(tesla, "fitted", *steps, centre.tolist())


class _Solution(NamedTuple):
    coefficients: np.ndarray
    chi2: float
    weights: np.ndarray  # of the rows
    slowing: np.ndarray  # a column for the loss of energy, by which a track turns more at each hit


class _Regression:
    """Each turn gives two rows: one around the beam, and one across that."""

    def __init__(self, turns: _Turns, qop: np.ndarray) -> None:
        self._turns, self._qop, heading = turns, qop, turns.heading
        around = _unit(np.cross([0, 0, 1], heading) + 1e-12)
        directions = np.stack([around, np.cross(heading, around)])
        self._levers = np.cross(directions, heading)  # [2, T, 3] the field that turns it that way
        # In GeV, so that scattering is the same for all tracks.
        self._kicks = ((turns.kinks * directions).sum(axis=2) / qop).ravel()
        layer = np.unique(turns.layer, return_inverse=True)[1]
        layer = np.where(np.bincount(layer)[layer] >= _TELLING_TURNS, layer + 1, 0)
        groups = np.append(2 * layer, 2 * layer + 1)
        self._groups = [np.flatnonzero(groups == each) for each in np.unique(groups)]

    def design(self, basis: Basis, centre: ArrayLike = (0, 0)) -> np.ndarray:
        """Return [rows, K] the kick by each field, from Simpson's rule over both chords."""
        first, middle, last = self._turns.points - np.append(centre, 0)
        before, after = np.linalg.norm(np.diff(self._turns.points, axis=0), axis=2)
        nodes, parts = ((first + middle) / 2, middle, (middle + last) / 2), []
        for points, length in zip(nodes, (2 * before, before + after, 2 * after), strict=True):
            r, (x, y, z) = np.hypot(*points.T[:2]), np.moveaxis(self._levers, 2, 0) * length / 6
            levers = np.stack([(x * points[:, 0] + y * points[:, 1]) / (r + 1e-9), z, x, y], axis=2)
            parts.append(np.einsum("tkp,dtp->dtk", basis(r, points[:, 2]), levers))
        return BENDING * np.sum(parts, axis=0).reshape(len(self._kicks), -1)

    def solve(self, design: np.ndarray, free: int) -> _Solution:
        """Only the first so many coefficients are `free`. The others are drawn towards 0."""
        prior = (np.arange(design.shape[1]) >= free) / _BUMP_TESLA**2
        weights, fitted = self._weights(self._kicks), np.zeros(len(design))
        for _ in range(_ROUNDS):
            slowing = fitted * np.tile(np.abs(self._qop) * self._turns.place, 2)
            coefficients, residuals = self._least_squares(design, slowing, weights, prior)
            found = _Solution(coefficients, float(weights @ residuals**2), weights, slowing)
            weights, fitted = self._weights(residuals), design @ coefficients
        return found

    def chi2(self, design: np.ndarray, beside: _Solution) -> float:
        """Return the least chi2 of another design, with the weights of that solution."""
        prior = np.full(design.shape[1], 1e-3)
        residuals = self._least_squares(design, beside.slowing, beside.weights, prior)[1]
        return float(beside.weights @ residuals**2)

    def bends_more_than_it_scatters(self, kicks: np.ndarray, solution: _Solution) -> bool:
        track = np.unique(self._turns.track, return_inverse=True)[1]
        return bool(np.median(np.bincount(np.tile(track, 2), solution.weights * kicks**2)) > 4)

    def _least_squares(
        self, design: np.ndarray, slowing: np.ndarray, weights: np.ndarray, prior: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        columns = np.column_stack([design, slowing])
        weighted, ridge = columns.T * weights, np.diag(np.append(prior, 1) + 1e-6)
        solution = np.linalg.solve(weighted @ columns + ridge, weighted @ self._kicks)
        return solution[:-1], self._kicks - columns @ solution

    def _weights(self, residuals: np.ndarray) -> np.ndarray:
        """Each layer has its own spread, and rows that lie far outside it count for little."""
        spread = np.zeros(len(residuals))
        for rows in self._groups:
            spread[rows] = 1.48 * np.median(np.abs(residuals[rows])) + 1e-5
        return 1 / (spread**2 + residuals**2 / 5)


def _uniform(parts: list[int]) -> Basis:
    return lambda r, _: np.broadcast_to(np.eye(4)[parts], (len(r), len(parts), 4))


def _loops(radius: float, places: np.ndarray) -> Basis:
    def basis(r: np.ndarray, z: np.ndarray) -> np.ndarray:
        radial, along = loop_field(radius, r[:, None], z[:, None] - places)
        return np.stack([radial, along, 0 * along, 0 * along], axis=2)

    return basis


def _hats(places: np.ndarray) -> Basis:
    def basis(_: np.ndarray, z: np.ndarray) -> np.ndarray:
        hats = np.maximum(1 - np.abs(z[:, None] - places) / (places[1] - places[0]), 0)
        return np.hstack([hats[..., None] * np.eye(4)[part] for part in (2, 3)])

    return basis


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-30)
