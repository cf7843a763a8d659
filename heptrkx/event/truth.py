"""Which particle left each hit. Only training and measuring see this."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from heptrkx.event.graph import NOISE

BY = "by_"  # before the name of a column of data.particle_columns
PROMPT = 1.0  # mm from the beam, within which a prompt particle is born


@dataclass(frozen=True, eq=False)
class Truth:
    """Of one event. `particles` has a row for each, sorted by its column `particle_id`, and any of:

    pt, eta, phi, q: its momentum and charge at birth, with NaN where they are unknown.
    vz, vr: where it was born, in mm along the beam and from it. An unknown vz is the usual one.
    vx, vy: the same across the beam, for a particle whose whole vertex is known.
    hits, layer_hits: how many of the layers in use it crosses, and how many hits it has on those.
    all_hits, weight: its hits in the whole detector, and the sum of their weights.
    by_<name>: a column of the user's own.
    after_<step>: the most of its hits that were still linked after that step of graph building.
    """

    particle_id: np.ndarray  # [N] of each hit, or NOISE
    particles: Mapping[str, np.ndarray]
    weight: np.ndarray | None = None  # [N] each hit's weight in TrackML's score
    is_complete: bool = True  # whether it also lists the particles that have no hit here
    shared_with: np.ndarray | None = None  # [N, K] each hit's further particles, or NOISE

    @property
    def n_particles(self) -> int:
        return len(self.particles["particle_id"])

    @functools.cached_property
    def particle_rows(self) -> np.ndarray:
        """[N] each hit's row of `particles`, or -1 for noise. A shared hit has its first's."""
        rows = np.searchsorted(self.particles["particle_id"], self.particle_id)
        return np.where(self.particle_id == NOISE, -1, rows)

    @classmethod
    def of_columns(
        cls, read: Callable[[str], np.ndarray | None], particles: Mapping[str, np.ndarray]
    ) -> "Truth":
        """Undo `columns`, given a way to read each by its name."""
        ids, others = read("particle_id"), list[np.ndarray]()
        while (column := read(f"particle_id_{len(others) + 2}")) is not None:
            others.append(column)
        assert ids is not None
        return cls(ids, particles, read("weight"), True, np.stack(others, 1) if others else None)

    def columns(self) -> dict[str, np.ndarray]:
        """Return what it says of each hit, as a graph's node columns."""
        others = () if self.shared_with is None else self.shared_with.T
        columns = {f"particle_id_{at}": ids for at, ids in enumerate(others, 2)}
        weight = {} if self.weight is None else {"weight": self.weight}
        return {"particle_id": self.particle_id, **columns, **weight}

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """[N, 1 + K] the rows of all of each hit's particles, and then -1."""
        if (others := self.shared_with) is None:
            return self.particle_rows[:, None]
        rows = np.searchsorted(self.particles["particle_id"], others)
        return np.column_stack([self.particle_rows, np.where(others == NOISE, -1, rows)])

    def are_together(self, hits: np.ndarray) -> np.ndarray:
        """Mark the columns of [H, T] hits that one particle has all of."""
        first, *others = self.owners[hits]
        has_all = first >= 0
        for own in others:
            has_all &= (first[:, :, None] == own[:, None, :]).any(axis=2)
        return has_all.any(axis=1)

    def links(self, hits: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """List each particle of these hits, or of all: as a place among the hits, and its row."""
        owners = self.owners if hits is None else self.owners[hits]
        return np.nonzero(owners >= 0)[0], owners[owners >= 0]

    def column(self, name: str) -> np.ndarray:
        """Return a column of `particles`, or NaN for each if there is none of that name."""
        return self.particles.get(name, np.full(self.n_particles, np.nan))

    def hit_counts(self, column: str = "") -> np.ndarray:
        """Return this column of `particles`, or else how many of the hits each particle has."""
        if column in self.particles:
            return self.particles[column]
        return np.bincount(self.owners.ravel() + 1, minlength=self.n_particles + 1)[1:]

    def rows_above(self, pt: float | None) -> np.ndarray:
        """Return `particle_rows`, with -1 also for particles known to be below `pt` GeV."""
        if pt is None or "pt" not in self.particles:
            return self.particle_rows
        is_above = np.append(self.particles["pt"] >= pt, False)[self.particle_rows]
        return np.where(is_above, self.particle_rows, -1)

    def take(self, rows: np.ndarray) -> "Truth":
        """Select hits by their rows, or by a mask. All the particles stay."""
        weight = None if self.weight is None else self.weight[rows]
        others = None if self.shared_with is None else self.shared_with[rows]
        return replace(self, particle_id=self.particle_id[rows], weight=weight, shared_with=others)
