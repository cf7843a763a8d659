"""The particles of a simulated event: drawn at random, or taken from users' tables."""

import functools
import math
from pathlib import Path

import numpy as np

from heptrkx.data.sources import entries_of, matches_of
from heptrkx.data.tables.csv_file import read_table
from heptrkx.errors import InputError
from heptrkx.event.geometry import pseudorapidity, wrap
from heptrkx.event.graph import MAX_EDGES
from heptrkx.settings.sections import SimulationSettings
from heptrkx.settings.values import DataSource
from heptrkx.system.machine import memory_limit

# [P] each: particle_id from 1, pt, eta, phi, q and vz; and vx and vy unless all are on the beam.
# Those from tables also have `particle_type` (0 where unknown) and `nhits` (-1 where unknown).
Particles = dict[str, np.ndarray]

EDGES_PER_HIT = 10  # Candidates grow as the square of the particles; pipelines prune them to this.
_PT_MIN, _PT_SLOPE = 0.7, 3.0  # GeV; the share of particles above pT falls as pT ** -slope
_ETA_MAX = 4.0
_FLIGHT = 25.0  # mm across the beam that the parent of a displaced particle flies, on average
_DECAY_ANGLE = 0.05  # radians between the two, in phi and in eta
_HITS_PER_PARTICLE, _BYTES_PER_PARTICLE = 5.2, 8000  # measured, with a margin
_COLLISION_SHIFT = np.uint64(52)  # TrackML's and ACTS's ids start with their collision's number
_ON_THE_BEAM = 1.0  # mm


def draw_particles(settings: SimulationSettings, name: str, rng: np.random.Generator) -> Particles:
    count = max(1, round(settings.particles * rng.lognormal(0, settings.spread)))
    _check_size(count, name, settings)
    particles = {
        "particle_id": np.arange(1, count + 1),
        "pt": _PT_MIN * (1 + rng.pareto(_PT_SLOPE, count)),
        "eta": np.clip(rng.normal(0, 2.2, count), -_ETA_MAX, _ETA_MAX),
        "phi": rng.uniform(-np.pi, np.pi, count),
        "q": rng.choice([-1, 1], count),
        "vz": rng.normal(0, settings.vertex_spread, count),
    }
    if settings.displaced:
        flight = rng.exponential(_FLIGHT, count) * (rng.random(count) < settings.displaced)
        phi, eta = (particles[key] + rng.normal(0, _DECAY_ANGLE, count) for key in ("phi", "eta"))
        particles["vz"] += flight * np.sinh(eta)
        particles |= {"vx": flight * np.cos(phi), "vy": flight * np.sin(phi)}
    return particles


def _check_size(count: int, name: str, settings: SimulationSettings) -> None:
    limits = {
        "that fit this machine's memory": memory_limit() // _BYTES_PER_PARTICLE,
        "that one graph can hold": int(MAX_EDGES / (EDGES_PER_HIT + 1) / _HITS_PER_PARTICLE),
    }
    why = min(limits, key=limits.__getitem__)
    if count > limits[why]:
        typical = int(limits[why] / np.exp(3 * settings.spread))
        raise InputError(
            f"{name} would have {count:,} particles, more than the {limits[why]:,} {why}. Lower "
            f"simulation.particles: --particles {typical}"
        )


def find_tables(data: DataSource) -> list[Path]:
    """The files that are named, and the particle tables in the folders that are."""
    tables = []
    for path in matches_of(data):
        found = entries_of(path) if path.is_dir() else [path]
        own = [x for x in found if "particles.csv" in x.name.lower()]
        own = own or [x for x in found if "particles_initial.csv" in x.name.lower()]
        if not own and path.is_dir():
            raise InputError(f"{path}: has no tables of particles, named like *-particles.csv")
        tables += own or [path]
    return tables


def particles_from(
    tables: list[Path], index: int, settings: SimulationSettings, rng: np.random.Generator
) -> Particles:
    """For event number `index`. Tables are used in turn, and no two uses look the same."""
    parts = []
    for at in range(math.ceil(settings.pileup)):
        table = _read(tables[(index + at) % len(tables)])
        taken = rng.random(table["collision"].max() + 1) < settings.pileup - at
        placed = _placed(table, settings.vertex_spread, rng)
        parts.append({key: values[taken[table["collision"]]] for key, values in placed.items()})
    joined = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return joined | {"particle_id": np.arange(1, len(joined["q"]) + 1)}


@functools.lru_cache(4)
def _read(path: Path) -> dict[str, np.ndarray]:
    """The charged particles that leave the beam line, each with its `collision` from 0."""
    optional: dict[str, type] = dict.fromkeys(("vx", "vy", "vz"), float)
    optional |= dict.fromkeys(("particle_type", "nhits", "particle_id_pv"), int)
    required = dict.fromkeys(("px", "py", "pz", "q"), float)
    table = read_table(path, required, optional | {"particle_id": np.uint64})
    zeros = np.zeros(len(table["q"]), int)
    table = dict.fromkeys(("vx", "vy", "vz", "particle_type"), zeros) | {"nhits": zeros - 1} | table
    ids = table.get("particle_id", zeros.astype(np.uint64)) >> _COLLISION_SHIFT
    table["collision"] = np.unique(table.get("particle_id_pv", ids), return_inverse=True)[1]
    seen = (table["q"] != 0) & (np.hypot(table["px"], table["py"]) > 0)
    if not seen.any():
        raise InputError(f"{path}: has no charged particle with a momentum across the beam")
    return {key: values[seen] for key, values in table.items()}


def _placed(table: dict[str, np.ndarray], spread: float, rng: np.random.Generator) -> Particles:
    """Each collision is turned about the beam, mirrored in z or not, and moved along the beam."""
    collision, count = table["collision"], table["collision"].max() + 1
    prompt = np.hypot(table["vx"], table["vy"]) < _ON_THE_BEAM
    was_at = np.zeros(count)
    for number in np.unique(collision[prompt]):
        was_at[number] = np.median(table["vz"][prompt & (collision == number)])
    turn, mirror = rng.uniform(-np.pi, np.pi, count)[collision], rng.choice([-1, 1], count)
    vertex = (table["vx"] + 1j * table["vy"]) * np.exp(1j * turn)
    pt = np.hypot(table["px"], table["py"])
    return {key: table[key] for key in ("particle_type", "nhits")} | {
        "q": np.sign(table["q"]).astype(int),
        "pt": pt,
        "eta": pseudorapidity(pt, table["pz"]) * mirror[collision],
        "phi": wrap(np.arctan2(table["py"], table["px"]) + turn),
        "vx": vertex.real,
        "vy": vertex.imag,
        "vz": (table["vz"] - was_at[collision]) * mirror[collision]
        + rng.normal(0, spread, count)[collision],
    }


def as_columns(particles: Particles) -> dict[str, np.ndarray]:
    """Vertex, momentum and charge, as TrackML's and ACTS's files name them."""
    pt, phi = particles["pt"], particles["phi"]
    return {key: particles.get(key, 0 * pt) for key in ("vx", "vy", "vz")} | {
        "px": pt * np.cos(phi),
        "py": pt * np.sin(phi),
        "pz": pt * np.sinh(particles["eta"]),
        "q": particles["q"],
    }
