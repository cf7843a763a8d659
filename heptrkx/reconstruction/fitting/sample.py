"""The hits and the particles that a detector is calibrated with."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from heptrkx.data.indexing import evenly_spaced
from heptrkx.event.geometry import cartesian
from heptrkx.event.hits import Hits
from heptrkx.event.tracks import Tracks
from heptrkx.event.truth import Truth

_MOST_HITS, _MOST_EVENTS = 1_500_000, 1000  # that are read
_MOST_TRACKS, _FEWEST_HITS = 16_000, 3
_SOFTEST = 0.4  # GeV of pT. Softer particles are left out while there are enough of the others.
_COLUMNS = ("pt", "eta", "phi", "q", "vx", "vy", "vz")


@dataclass(frozen=True)
class Sample:
    """The hits of several events as those of one, and some of their particles as its tracks.

    A track's hits are by their distance from its vertex. Its columns are its truth, or NaN.
    """

    hits: Hits
    tracks: Tracks

    @classmethod
    def of(cls, events: Iterable[tuple[Hits, Truth]]) -> "Sample":
        none, n_particles = np.zeros(0, int), 0
        parts, owners, columns = (
            [Hits(none, none, none, none, none, none)],
            [none],
            [[none] * len(_COLUMNS)],
        )
        for hits, truth in events:
            parts.append(replace(hits, clusters=None))
            owners.append(
                np.where(truth.particle_rows < 0, 0, truth.particle_rows + n_particles + 1)
            )
            columns.append([truth.column(name) for name in _COLUMNS])
            n_particles += truth.n_particles
            if sum(map(len, parts)) >= _MOST_HITS or len(parts) >= _MOST_EVENTS:
                break
        hits, owner = _joined(parts), np.concatenate(owners)
        known = dict(zip(_COLUMNS, np.hstack(columns).astype(float), strict=True))
        chosen = _chosen(np.bincount(owner, minlength=n_particles + 1)[1:], known["pt"])
        number = np.zeros(n_particles + 1, int)
        number[chosen + 1] = np.arange(len(chosen)) + 1
        tracks = Tracks.from_ids(number[owner])
        known = {name: values[chosen] for name, values in known.items()}
        height = hits.z[tracks.hits] - np.nan_to_num(known["vz"])[tracks.track_rows]
        order = np.lexsort((np.hypot(hits.r[tracks.hits], height), tracks.track_rows))
        return cls(hits, replace(tracks, hits=tracks.hits[order], columns=known))

    @property
    def track_hits(self) -> Hits:
        return self.hits.take(self.tracks.hits)

    def inverse_momenta(self) -> np.ndarray:
        """Return 1 / p of each track. Where its truth has no eta, its hits give that."""
        truth, offsets = self.tracks.columns, self.tracks.offsets
        points = cartesian(self.track_hits.position)
        chord = points[offsets[:-1] + 2] - points[offsets[:-1]]
        by_hits = np.hypot(*chord.T[:2]) / (np.linalg.norm(chord, axis=1) + 1e-9)
        sine = np.where(np.isnan(truth["eta"]), by_hits, 1 / np.cosh(truth["eta"]))
        return sine / np.where(truth["pt"] > 0, truth["pt"], np.nan)


def _chosen(n_hits: np.ndarray, pt: np.ndarray) -> np.ndarray:
    """Half are the stiffest particles, which tell the resolutions. The others tell the material."""
    usable = np.flatnonzero(n_hits >= _FEWEST_HITS)
    usable = usable[np.argsort(-np.nan_to_num(pt[usable]), kind="stable")]
    if len(hard := usable[~(pt[usable] < _SOFTEST)]) >= _MOST_TRACKS // 16:
        usable = hard
    stiffest, others = np.split(usable, [_MOST_TRACKS // 2])
    return np.sort(np.append(stiffest, others[evenly_spaced(len(others), _MOST_TRACKS // 2)]))


def _joined(parts: list[Hits]) -> Hits:
    r, phi, z = np.hstack([each.position for each in parts])
    modules = [each.module_id for each in parts if each.module_id is not None]
    module_id = np.concatenate(modules) if len(modules) == len(parts) else None
    layer = np.concatenate([each.layer for each in parts])
    return Hits(r, phi, z, layer, np.arange(len(r)), module_id)
