"""Simulated events of a forward telescope: straight tracks through planes along z, with no field.

Its size and material are near those of LHCb's vertex detector. Each station has two halves, which
lie a little apart in z and overlap in x.
"""

import numpy as np

from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.event.graph import NOISE
from heptrkx.event.hits import Hits
from heptrkx.event.truth import Truth
from heptrkx.settings.sections import SimulationSettings
from heptrkx.simulation.particles import draw_particles
from heptrkx.simulation.simulator import shuffled

_STATIONS = np.array(
    [-280, -230, -130, -80, *range(-50, 275, 25), 320, 400, 500, 600, 650, 700, 750]
)
_STAGGER = 12.0  # mm from a station's left half to its right
_OVERLAP, _HOLE, _HALF_WIDTH = 1.0, 5.0, 42.0  # mm
_RESOLUTION = 0.012  # mm
_SCATTERING = 1.2e-3  # radians a plane at 1 GeV
_HIT_EFFICIENCY = 0.99
_VERTICES = 6  # an event
_BEAM_WIDTH, _FLIGHT = 0.04, 60.0  # mm; the second is the mean way that a displaced one was carried
_BACKWARDS = 0.25  # of the particles
_MEAN_PT, _ETA = 0.5, (1.6, 5.2)

_Z = np.concatenate([_STATIONS, _STATIONS + _STAGGER])
_SIDE = np.repeat([-1, 1], len(_STATIONS))


def collide_forwards(settings: SimulationSettings, name: str, rng: np.random.Generator) -> RawEvent:
    ids = draw_particles(settings, name, rng)["particle_id"]
    count = len(ids)
    pt, phi = 0.05 + rng.gamma(2, _MEAN_PT / 2, count), rng.uniform(-np.pi, np.pi, count)
    eta = rng.uniform(*_ETA, count) * np.where(rng.random(count) < _BACKWARDS, -1, 1)
    slope = np.exp(1j * phi) / np.sinh(eta)  # x + iy, a mm of z
    vz = rng.normal(0, settings.vertex_spread, _VERTICES)[rng.integers(_VERTICES, size=count)]
    flight = rng.exponential(_FLIGHT, count) * (rng.random(count) < settings.displaced)
    vertex = _scattered(count, _BEAM_WIDTH, rng) + _scattered(count, 0.05, rng) * flight
    vz += flight * np.sign(eta)

    points, owners, planes = [], [], []
    order = np.argsort(_Z)
    for way in (1, -1):
        point, z, heading = vertex.copy(), vz.copy(), slope.copy()
        for plane in order[::way]:
            ahead = (np.sign(eta) == way) & (way * (_Z[plane] - z) > 0)
            point[ahead] += (heading * (_Z[plane] - z))[ahead]
            z[ahead] = _Z[plane]
            crossed = ahead & _on_sensor(point, _SIDE[plane])
            heading += crossed * _scattered(count, _SCATTERING, rng) / (pt * np.cosh(eta))
            seen = np.flatnonzero(crossed & (rng.random(count) < _HIT_EFFICIENCY))
            points.append(point[seen] + _scattered(len(seen), _RESOLUTION, rng))
            owners.append(ids[seen])
            planes.append(np.full(len(seen), plane))
    n_signal = sum(map(len, owners))
    n_noise = rng.poisson(settings.noise * n_signal)
    noise = np.geomspace(_HOLE * 1.5, _HALF_WIDTH, 1000)[rng.integers(1000, size=n_noise)]
    points.append(noise * np.exp(1j * rng.uniform(-np.pi, np.pi, n_noise)))
    owners.append(np.full(n_noise, NOISE))
    planes.append(
        rng.integers(len(_STATIONS), size=n_noise) + len(_STATIONS) * (points[-1].real > 0)
    )

    point, owner, plane = map(np.concatenate, (points, owners, planes))
    numbers = np.argsort(order)[plane], owner, np.ones(len(owner), int)
    hits = Hits(np.abs(point), np.angle(point), _Z[plane], *numbers, name=name)
    particles = {"particle_id": ids, "pt": pt, "eta": eta, "phi": phi, "vz": vz}
    particles |= {"q": rng.choice([-1, 1], count), "vx": vertex.real, "vy": vertex.imag}
    return shuffled(hits, Truth(owner, particles), rng)


def _scattered(count: int, width: float, rng: np.random.Generator) -> np.ndarray:
    return rng.normal(0, width, count) + 1j * rng.normal(0, width, count)


def _on_sensor(point: np.ndarray, side: int) -> np.ndarray:
    out = np.maximum(np.abs(point.real), np.abs(point.imag))
    return (out > _HOLE) & (out < _HALF_WIDTH) & (side * point.real > -_OVERLAP)
