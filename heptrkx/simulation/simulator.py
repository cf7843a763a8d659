"""Simulated events: helices in a solenoid field through a pixel detector like TrackML's."""

from collections.abc import Iterator

import numpy as np

from heptrkx.construction.builder import as_graph, particle_table
from heptrkx.construction.pairing import Cuts, connect_some
from heptrkx.construction.segments import true_segments
from heptrkx.data.geometry import Hits, wrap
from heptrkx.data.hits import detector
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.indexing import among
from heptrkx.errors import InputError
from heptrkx.graph import MAX_EDGES, NOISE, EventGraph
from heptrkx.settings.sections import SimulationSettings
from heptrkx.system.machine import memory_limit
from heptrkx.system.progress import progress

_PT_MIN, _PT_SLOPE = 0.7, 3.0  # GeV; the share of particles above pT falls as pT ** -slope
_ETA_MAX = 4.0
_BEAM_SPOT = (0.015, 55.0)  # mm, across and along the beam
_RESOLUTION = (0.02, 0.05)  # mm, in r-phi and along the sensor
_SCATTERING = 1.5e-3  # radians a layer at 1 GeV
_STAGGER = 1.0  # mm that overlapping sensors lie off their layer's surface
_HIT_EFFICIENCY = 0.99
_CUTS = Cuts(phi_slope=6e-4, z0=15_000.0)
# Candidates grow as the square of the particles. Real pipelines prune them to about this many.
_EDGES_PER_HIT = 10
_HITS_PER_PARTICLE, _BYTES_PER_PARTICLE = 5.2, 8000  # measured, with a margin

_LAYERS = detector.BARREL + detector.LEFT_DISKS + detector.RIGHT_DISKS
_NUMBERS = np.array([detector.layer_number(*layer) for layer in _LAYERS])
_SURFACES = np.concatenate(
    [detector.BARREL_RADII, np.negative(detector.DISK_POSITIONS), detector.DISK_POSITIONS]
)
_IS_BARREL = np.arange(len(_LAYERS)) < len(detector.BARREL)


def simulated_graphs(settings: SimulationSettings) -> Iterator[EventGraph]:
    for event, rng in simulated_events(settings):
        yield _graph(event, rng)


def simulated_events(
    settings: SimulationSettings,
) -> Iterator[tuple[RawEvent, np.random.Generator]]:
    for index in progress(range(settings.events), "simulating", "event"):
        rng = np.random.default_rng([settings.seed, index])
        yield _collide(settings, f"event{index:09d}", rng), rng


def _collide(settings: SimulationSettings, name: str, rng: np.random.Generator) -> RawEvent:
    count = max(1, round(settings.particles * rng.lognormal(0, settings.spread)))
    _check_size(count, name, settings)
    particles = {
        "particle_id": np.arange(1, count + 1),
        "pt": _PT_MIN * (1 + rng.pareto(_PT_SLOPE, count)),
        "eta": np.clip(rng.normal(0, 2.2, count), -_ETA_MAX, _ETA_MAX),
        "phi": rng.uniform(-np.pi, np.pi, count),
        "q": rng.choice([-1, 1], count),
        "vz": rng.normal(0, _BEAM_SPOT[1], count),
    }
    signal, particle = _propagate(particles, rng)
    noise = _noise(rng.poisson(settings.noise * len(particle)), rng)
    ids = np.concatenate([particle + 1, np.full(len(noise.r), NOISE)])
    order = rng.permutation(len(ids))  # a hit's row says nothing of its particle
    hits = Hits(*(np.concatenate(both)[order] for both in zip(signal, noise, strict=True)))
    weight = (ids[order] != NOISE) / max(len(particle), 1)
    return RawEvent(name, hits, np.arange(1, len(ids) + 1), ids[order], weight, particles)


def _check_size(count: int, name: str, settings: SimulationSettings) -> None:
    limits = {
        "that fit this machine's memory": memory_limit() // _BYTES_PER_PARTICLE,
        "that one graph can hold": int(MAX_EDGES / (_EDGES_PER_HIT + 1) / _HITS_PER_PARTICLE),
    }
    why = min(limits, key=limits.__getitem__)
    if count > limits[why]:
        typical = int(limits[why] / np.exp(3 * settings.spread))
        raise InputError(
            f"{name} would have {count:,} particles, more than the {limits[why]:,} {why}. Lower "
            f"simulation.particles: --particles {typical}"
        )


def _propagate(
    particles: dict[str, np.ndarray], rng: np.random.Generator
) -> tuple[Hits, np.ndarray]:
    """Cross every particle with every layer at once, as [particles, layers] arrays."""
    pt, eta, phi0, charge, vz = (particles[k][:, None] for k in ("pt", "eta", "phi", "q", "vz"))
    shape = (len(pt), len(_LAYERS))
    radius = detector.bending_radius(pt)
    slope = np.sinh(eta)  # dz along the transverse path
    surface = _SURFACES + rng.uniform(-_STAGGER, _STAGGER, shape)
    with np.errstate(invalid="ignore", divide="ignore"):
        to_barrel = 2 * radius * np.arcsin(surface / (2 * radius))
        path = np.where(_IS_BARREL, to_barrel, (surface - vz) / slope)
        turn = path / (2 * radius)
        r, z = 2 * radius * np.sin(turn), vz + path * slope
    on_disk = (r > detector.DISK_RADII[0]) & (r < detector.DISK_RADII[1])
    crossed = np.where(_IS_BARREL, np.abs(z) < detector.BARREL_HALF_LENGTH, on_disk)
    crossed &= (turn > 0) & (turn < np.pi / 2)

    # Multiple scattering: a kick at each crossing displaces all the later ones.
    lever = np.where(crossed, path, 0.0)
    order = np.argsort(lever, axis=1)
    lever = np.take_along_axis(lever, order, 1)
    kicks = rng.normal(0, 1, (2, *shape)) * (_SCATTERING / pt) * (lever > 0)
    shifts = lever * np.cumsum(kicks, 2) - np.cumsum(kicks * lever, 2)
    shifts = np.take_along_axis(shifts, np.argsort(order, axis=1)[None], 2)

    seen = crossed & (rng.random(shape) < _HIT_EFFICIENCY)
    particle, layer = np.nonzero(seen)
    r, z, barrel = r[seen], z[seen], _IS_BARREL[layer]
    across = shifts[0][seen] + rng.normal(0, np.hypot(_RESOLUTION[0], _BEAM_SPOT[0]), len(r))
    along = shifts[1][seen] + rng.normal(0, _RESOLUTION[1], len(r))
    phi = wrap((phi0 - charge * turn)[seen] + across / r)
    return Hits(r + along * ~barrel, phi, z + along * barrel, _NUMBERS[layer]), particle


def _noise(count: int, rng: np.random.Generator) -> Hits:
    layer = rng.integers(len(_LAYERS), size=count)
    surface = _SURFACES[layer] + rng.uniform(-_STAGGER, _STAGGER, count)
    half = detector.BARREL_HALF_LENGTH
    r = np.where(_IS_BARREL[layer], surface, rng.uniform(*detector.DISK_RADII, count))
    z = np.where(_IS_BARREL[layer], rng.uniform(-half, half, count), surface)
    return Hits(r, rng.uniform(-np.pi, np.pi, count), z, _NUMBERS[layer])


def _graph(event: RawEvent, rng: np.random.Generator) -> EventGraph:
    assert event.particles is not None
    hits, particle = event.hits, event.particle_rows()
    pairs = detector.numbered(detector.PIXEL_PAIRS)
    fake = connect_some(hits, pairs, _CUTS, _EDGES_PER_HIT * len(particle), rng)
    true = true_segments(hits, particle, event.particles["vz"])
    paired = among(hits.layer[true], np.transpose(pairs), _NUMBERS.max() + 1)
    true = true[:, paired & _CUTS.passes(hits, *true)]
    edges = np.concatenate([true, fake[:, ~among(fake, true, len(particle))]], axis=1)
    order = np.lexsort(edges)
    return as_graph(event, edges[:, order], order < true.shape[1], particle_table(event, _NUMBERS))
