"""Tracks with known parameters, made without any of the fit's code."""

import numpy as np

from heptrkx.event.calibration import Calibration, Field, Surface
from heptrkx.event.hits import Hits
from heptrkx.event.tracks import Tracks
from heptrkx.event.truth import Truth
from heptrkx.reconstruction.fitting.stage import fitted
from heptrkx.reconstruction.track_fitter import TrackFitter

KAPPA = 0.299792458e-3
RADII = np.array([30.0, 60, 100, 150, 220, 300, 400])
NAMES = ("d0", "z0", "phi", "theta", "qop")
THICKNESS, SIGMA_U, SIGMA_V = 0.01, 0.02, 0.1


def barrel(tesla=2.0, **changes):
    known = {"thickness": THICKNESS, "sigma_u": SIGMA_U, "sigma_v": SIGMA_V}
    surfaces = [Surface(at, "barrel", r, -1e4, 1e4, **known) for at, r in enumerate(RADII)]
    field = tesla if isinstance(tesla, Field) else Field.uniform((0, 0, tesla), "given")
    return Calibration(surfaces, field, **changes)


def helix(d0, z0, phi, theta, qop, turns=0, tesla=2.0):
    """Return the crossings and their layers: on the way out, or for so many turns."""
    rate = -KAPPA * qop * tesla / np.sin(theta) or 1e-12  # of phi, a mm across the beam
    centre = 1j * (d0 + 1 / rate)
    with np.errstate(invalid="ignore"):
        out = 2 * np.arcsin(np.sqrt((RADII**2 - d0**2) * rate / (4 * centre.imag)))
    angles, layers = out, np.arange(len(RADII))
    if turns:
        angles = np.concatenate(
            [x + 2 * np.pi * n for n in range(turns) for x in (out, 2 * np.pi - out)]
        )
        layers = np.tile(layers, 2 * turns)
    path, layers = angles[np.isfinite(angles)] / abs(rate), layers[np.isfinite(angles)]
    half = rate * path / 2
    flat = (1j * d0 + 2 * np.sin(half) / rate * np.exp(1j * half)) * np.exp(1j * phi)
    return np.column_stack([flat.real, flat.imag, z0 + path / np.tan(theta)]), layers


def as_hits(points, layers):
    x, y, z = np.reshape(points, (-1, 3)).T
    return Hits(np.hypot(x, y), np.arctan2(y, x), z, np.ravel(layers), np.arange(len(z)))


def fit(calibration, *tracks, threads=1):
    """Each track is its points and their layers."""
    hits = as_hits(*(np.concatenate(part) for part in zip(*tracks, strict=True)))
    offsets = np.cumsum([0, *(len(layers) for _, layers in tracks)])
    given = Tracks(len(hits), np.arange(len(hits)), offsets)
    return fitted(hits, given, TrackFitter(calibration, threads))[0]


def parameters(tracks):
    return np.column_stack([tracks.columns[name] for name in NAMES])


def covariances(tracks):
    matrix = np.zeros((len(tracks), 5, 5))
    for a, b in zip(*np.triu_indices(5), strict=True):
        name = f"sigma_{NAMES[a]}" if a == b else f"cov_{NAMES[a]}_{NAMES[b]}"
        matrix[:, a, b] = matrix[:, b, a] = tracks.columns[name] ** (1 + (a == b))
    return matrix


def scattered(count, field=lambda at: (0, 0, 2), planes=None, loss=0.0, softest=0.4, seed=0):
    """Return [count, layers, 3] measured points, and [count, 5] true parameters.

    Pions cross the cylinders, or else planes at these z, and are stepped by Runge and Kutta.
    """
    rng = np.random.default_rng(seed)
    pt, phi = softest * np.exp(rng.uniform(0, 3, count)), rng.uniform(-3, 3, count)
    eta = rng.uniform(-1.5, 1.5, count) if planes is None else rng.uniform(2.5, 3.5, count)
    theta, z0 = 2 * np.arctan(np.exp(-eta)), rng.normal(0, 20, count)
    qop = rng.choice([-1, 1], count) * np.sin(theta) / pt
    true = np.column_stack([0 * z0, z0, phi, theta, qop])
    heading = np.column_stack([np.cos(phi), np.sin(phi), np.sinh(eta)]) * np.sin(theta)[:, None]
    state, points = np.stack([heading * 1e-6 + np.outer(z0, (0, 0, 1)), heading]), []

    def normal(at):
        return _unit(at * (1, 1, 0)) if planes is None else np.array([[0.0, 0, 1]])

    def slope(state):
        turning = KAPPA * qop[:, None] * np.cross(state[1], field(state[0]))
        return np.stack([state[1], turning]) / (state[1] * normal(state[0])).sum(1, keepdims=True)

    for place in RADII if planes is None else planes:
        step = (place - (state[0] * normal(state[0])).sum(1, keepdims=True)) / 20
        for _ in range(20):
            first = slope(state)
            second = slope(state + step / 2 * first)
            third = slope(state + step / 2 * second)
            state = state + step / 6 * (
                first + 2 * second + 2 * third + slope(state + step * third)
            )
        around = _unit(np.cross((0, 0, 1), state[0]))
        along = np.cross(normal(state[0]), around)
        errors = rng.normal(0, 1, (2, count, 1))
        points.append(state[0] + SIGMA_U * errors[0] * around + SIGMA_V * errors[1] * along)
        crossed = THICKNESS / (state[1] * normal(state[0])).sum(1)
        beta = 1 / np.hypot(1, 0.13957 * qop)
        angle = 0.0136 * np.abs(qop) / beta * np.sqrt(crossed) * (1 + 0.038 * np.log(crossed))
        state[1] = _unit(state[1] + angle[:, None] * rng.normal(0, 1, (count, 3)))
        qop = qop / (1 - loss * crossed * np.abs(qop) / beta)
    return np.stack(points, axis=1), true


def each_track(points):
    return [(own, np.arange(len(own))) for own in points]


def as_event(points, true, *without):
    count, layers, _ = points.shape
    _, z0, phi, theta, qop = true.T
    particles = {"particle_id": np.arange(count), "vx": 0 * z0, "vy": 0 * z0, "vz": z0, "phi": phi}
    particles |= {"pt": np.sin(theta) / np.abs(qop), "eta": -np.log(np.tan(theta / 2))}
    particles = {k: x for k, x in (particles | {"q": np.sign(qop)}).items() if k not in without}
    truth = Truth(np.repeat(np.arange(count), layers), particles)
    return as_hits(points, np.tile(np.arange(layers), count)), truth


def pulls(tracks, true):
    return (parameters(tracks) - true) / np.sqrt(covariances(tracks).diagonal(axis1=1, axis2=2))


def _unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
