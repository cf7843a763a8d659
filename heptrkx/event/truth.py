"""Which particle left each hit. Only training and measuring see this."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from heptrkx.event.graph import NOISE

PROMPT = 1.0  # mm from the beam, within which a prompt particle is born


@dataclass(frozen=True, eq=False)
class Truth:
    """Of one event. `particles` has a row for each, sorted by its column `particle_id`, and any of:

    pt, eta, phi, q: its momentum and charge at birth, with NaN where they are unknown.
    vz, vr: where it was born, in mm along the beam and from it. An unknown vz is the usual one.
    vx, vy: the same across the beam, for a particle whose whole vertex is known.
    hits, layer_hits: how many of the layers in use it crosses, and how many hits it has on those.
    all_hits, weight: its hits in the whole detector, and the sum of their weights.
    after_<step>: the most of its hits that were still linked after that step of graph building.
    """

    particle_id: np.ndarray  # [N] of each hit, or NOISE
    particles: Mapping[str, np.ndarray]
    weight: np.ndarray | None = None  # [N] each hit's weight in TrackML's score
    is_complete: bool = True  # whether it also lists the particles that have no hit here

    @property
    def n_particles(self) -> int:
        return len(self.particles["particle_id"])

    @functools.cached_property
    def particle_rows(self) -> np.ndarray:
        """[N] each hit's row of `particles`, or -1 for noise."""
        rows = np.searchsorted(self.particles["particle_id"], self.particle_id)
        return np.where(self.particle_id == NOISE, -1, rows)

    def column(self, name: str) -> np.ndarray:
        """Return a column of `particles`, or NaN for each if there is none of that name."""
        return self.particles.get(name, np.full(self.n_particles, np.nan))

    def hit_counts(self, column: str = "") -> np.ndarray:
        """Return this column of `particles`, or else how many of the hits each particle has."""
        if column in self.particles:
            return self.particles[column]
        return np.bincount(self.particle_rows + 1, minlength=self.n_particles + 1)[1:]

    def rows_above(self, pt: float | None) -> np.ndarray:
        """Return `particle_rows`, with -1 also for particles known to be below `pt` GeV."""
        if pt is None or "pt" not in self.particles:
            return self.particle_rows
        is_above = np.append(self.particles["pt"] >= pt, False)[self.particle_rows]
        return np.where(is_above, self.particle_rows, -1)

    def take(self, rows: np.ndarray) -> "Truth":
        """Select hits by their rows, or by a mask. All the particles stay."""
        weight = None if self.weight is None else self.weight[rows]
        return replace(self, particle_id=self.particle_id[rows], weight=weight)
