"""Track metrics, gathered event by event in fixed memory and merged across ranks.

efficiency: share of the reconstructable particles that a track matches. For `lhc`, share of the
    tracks that match a particle.
fake_rate: share of the tracks that match no particle.
duplicate_rate: share of the tracks that match only particles which have a better one.
`tracks.scored` and `tracks.fake` can change which tracks count, and which of them are fakes.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy.special import betaincinv, logit

from heptrkx.settings.sections import TrackSettings
from heptrkx.tracking.event import Event
from heptrkx.tracking.losses import Losses
from heptrkx.tracking.matching import MATCHINGS, match
from heptrkx.tracking.particles import Particles, particles_of

_CUTS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)
_EDGES = {  # of the bins
    "pt": np.array([0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 20, np.inf]),  # GeV
    "eta": np.array([-np.inf, *np.linspace(-4, 4, 17), np.inf]),
    "hits": np.unique(np.round(2 ** np.arange(-2, 32, 0.25))),  # of the event
    "length": np.array([*range(31), np.inf]),  # the hits of a particle, or of a track
}
_DEFINITIONS = {"particle_min_hits", "particle_min_pt", "particle_max_eta", "scored", "fake"}
_TAIL = 0.1587  # on each side of a 68.3% interval


class _Counts:
    """For one set of tracks an event. Each axis has a last bin for what is not known."""

    def __init__(self, settings: TrackSettings) -> None:
        self._settings = settings
        # [matching, (particles, found, tracks, fakes, duplicates), bin]
        self.bins = {k: np.zeros((len(MATCHINGS), 5, len(v)), np.int64) for k, v in _EDGES.items()}
        self.score = np.zeros(2)  # sum, events
        self.every = np.zeros(2)  # tracks, scored or not: the fakes, and all

    def add(self, track: np.ndarray, particles: Particles) -> np.ndarray:
        """Returns which particles were found."""
        matches, wanted = match(track, particles), particles.reconstructable
        if self._settings.fake == "impure":
            matches.fake[0] = matches.impure
        scored = np.append(wanted, False)[matches.majority] | (self._settings.scored == "all")
        for axis, counts in self.bins.items():
            of_particle, of_track = (
                (np.digitize(values, _EDGES[axis]) - 1) % counts.shape[2]
                for values in _along(axis, track, particles, matches.majority)
            )
            for own, found, fake, duplicate in zip(counts, *matches[:3], strict=True):
                chosen = [of_particle[wanted], of_particle[wanted & found]]
                chosen += [of_track[scored & kind] for kind in (True, fake, duplicate)]
                for row, places in zip(own, chosen, strict=True):
                    row += np.bincount(places, minlength=len(row))
        self.every += matches.fake[0].sum(), len(scored)
        if matches.score is not None:
            self.score += matches.score, 1
        return matches.found[0]

    def merge(self, other: "_Counts") -> None:
        self.score += other.score
        self.every += other.every
        for axis, counts in self.bins.items():
            counts += other.bins[axis]

    def overall(self) -> dict[str, Any]:
        return _rates(self.bins["hits"].sum(axis=2), ratio) | {"trackml_score": ratio(*self.score)}


class TrackTally:
    """Tracks from the scores at `cut`, or at each cut of a grid, and from the true labels."""

    def __init__(self, settings: TrackSettings, cut: float | None) -> None:
        self._settings = settings
        self._at_cut = {each: _Counts(settings) for each in (_CUTS if cut is None else [cut])}
        self._ceiling = _Counts(settings)
        self._losses = {each: Losses(settings.min_hits) for each in self._at_cut}
        self._events = np.zeros(2, int)  # without a particle table, and with one

    def add(self, event: Event, logits: np.ndarray) -> None:
        if (particles := particles_of(event, self._settings)) is None:
            return
        self._events[int(particles.from_table)] += 1
        for cut, counts in self._at_cut.items():
            found = counts.add(event.tracks(logits, cut, self._settings), particles)
            self._losses[cut].add(particles, event.ends, logits > logit(cut), found)
        truth = np.where(event.labels(), 1.0, -1.0)
        self._ceiling.add(event.tracks(truth, 0.5, self._settings), particles)

    @staticmethod
    def merged(tallies: Iterable["TrackTally"]) -> "TrackTally":
        others = iter(tallies)
        total = next(others)
        for other in others:
            total._events += other._events
            total._ceiling.merge(other._ceiling)
            for cut, counts in total._at_cut.items():
                counts.merge(other._at_cut[cut])
                total._losses[cut].merge(other._losses[cut])
        return total

    def metrics(self) -> dict[str, Any] | None:
        """None where no event had particle ids."""
        if not self._events.any():
            return None
        cut = self._best_cut()
        sources = zip(("the graphs' hits", "the raw particle table"), self._events, strict=True)
        return self._at_cut[cut].overall() | {
            "ceiling": self._ceiling.overall(),
            "events": int(self._events.sum()),
            "denominator": " and ".join(source for source, count in sources if count),
            "builder": self._settings.builder,
            "score_cut": cut,
            "score_cut_fitted": self._settings.score_cut == "fit",
            "fake_rate_of_all": ratio(*self._at_cut[cut].every),
            "stages": self._losses[cut].rows(),
            "definitions": self._settings.model_dump(include=_DEFINITIONS),
        }

    def bins(self) -> dict[str, list[dict[str, Any]]] | None:
        """By axis, the bins that hold anything. Each rate is [value, lower, upper] or None."""
        if not self._events.any():
            return None
        found, ceiling = self._at_cut[self._best_cut()].bins, self._ceiling.bins
        return {
            axis: [
                {"from": _finite(edges[at]), "to": _finite(edges[at + 1])}
                | _rates(found[axis][..., at], interval)
                | {"ceiling": _rates(ceiling[axis][..., at], interval)}
                for at in np.flatnonzero(found[axis][0, :, :-1].any(axis=0))
            ]
            for axis, edges in _EDGES.items()
        }

    def _best_cut(self) -> float:
        """With the highest efficiency less fake rate. Of equals, the nearest to 0.5."""

        def merit(cut: float) -> tuple[float, float]:
            rates = self._at_cut[cut].overall()
            return (rates["efficiency"] or 0) - (rates["fake_rate"] or 0), -abs(cut - 0.5)

        return max(self._at_cut, key=merit)


def _along(
    axis: str, track: np.ndarray, particles: Particles, majority: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where each particle lies on an axis, and each track. A track of noise has no pT or eta."""
    if axis == "length":
        return particles.hits, np.bincount(track[track >= 0])
    if axis == "hits":
        return np.full(len(particles.hits), len(track)), np.full(len(majority), len(track))
    values = getattr(particles, axis)
    return values, np.append(values, np.nan)[majority]


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole and np.isfinite(part) else None


def _rates(counts: np.ndarray, share: Callable[[int, int], Any]) -> dict[str, Any]:
    rates = {}
    for name, (particles, found, tracks, fakes, repeats) in zip(MATCHINGS, counts, strict=True):
        rates[name] = {
            "efficiency": share(tracks - fakes, tracks)
            if name == "lhc"
            else share(found, particles),
            "fake_rate": share(fakes, tracks),
            "duplicate_rate": share(repeats, tracks),
        }
    sizes = {"particles": int(counts[0, 0]), "candidates": int(counts[0, 2])}
    return rates.pop("double_majority") | sizes | rates


def interval(part: int, whole: int) -> list[float] | None:
    """Clopper and Pearson's."""
    if not whole:
        return None
    lower = betaincinv(part, whole - part + 1, _TAIL) if part else 0.0
    upper = betaincinv(part + 1, whole - part, 1 - _TAIL) if part < whole else 1.0
    return [float(part / whole), float(lower), float(upper)]


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
