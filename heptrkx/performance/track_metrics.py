"""Track metrics, as functions of tracks and truth. The counts of several events can be added."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from scipy.special import betaincinv

from heptrkx.event.tracks import Tracks
from heptrkx.event.truth import Truth
from heptrkx.performance.matching import MATCHINGS, Matches, match, targets_among
from heptrkx.settings.sections import TrackSettings

_EDGES = {  # of the bins
    "pt": np.array([0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 20, 50, 100, 500, np.inf]),  # GeV
    "eta": np.array([-np.inf, *np.linspace(-4, 4, 17), np.inf]),
    "hits": np.unique(np.round(2 ** np.arange(-2, 32, 0.25))),  # of the event's graph
    "length": np.array([*range(31), np.inf]),  # the hits of a particle, or of a track
}
_THRESHOLDS = np.array([0, 0.3, 0.5, 0.9, 1, 2, np.inf])  # of pT, in GeV
_TAIL = 0.1587  # on each side of a 68.3% interval

_Both = tuple[np.ndarray, np.ndarray]  # a value for each particle, and one for each track


class Rates(TypedDict):
    """By one rule of matching. A share of nothing is None."""

    efficiency: float | None  # of the particles, those matched; for `lhc`, of the tracks
    fake_rate: float | None  # of the tracks, those that match no particle
    duplicate_rate: float | None  # of the tracks, those whose particle has a better one


class RatesByRule(Rates):
    """Its own rates are by double majority."""

    particles: int
    candidates: int  # the tracks that count
    atlas: Rates
    lhc: Rates
    perfect: Rates
    lhcb: Rates  # whose fakes LHCb calls ghosts, and whose duplicates clones


class RatesAbove(RatesByRule):
    """Of the particles from a pT, and their tracks, whatever the settings' own threshold."""

    min_pt: float  # GeV. At 0, particles of unknown pT count too.


class TrackMetrics(RatesByRule):
    """Of the particles and the tracks that the `tracks` settings choose."""

    trackml_score: float | None
    by_pt: list[RatesAbove]
    fakes_of_all_tracks: dict[str, float | None]  # the share by each value of `tracks.fake`


@dataclass(frozen=True)
class TrackCounts:
    # For each axis [rule, (particles, found, tracks, fakes, duplicates), bin]. The last bin is for
    # unknown values.
    bins: dict[str, np.ndarray]
    sums: np.ndarray  # TrackML's score, events with one; unmatched, impure and all tracks

    def __add__(self, other: "TrackCounts") -> "TrackCounts":
        bins = {axis: counts + other.bins[axis] for axis, counts in self.bins.items()}
        return TrackCounts(bins, self.sums + other.sums)

    def metrics(self) -> TrackMetrics:
        (score, events, unmatched, impure, tracks), by_pt = self.sums, self.bins["threshold"]
        above = [by_pt, *(by_pt[..., at:-1] for at in range(1, len(_THRESHOLDS) - 1))]
        rows = [
            {"min_pt": pt} | _rates(counts.sum(axis=2), ratio)
            for pt, counts in zip(_THRESHOLDS.tolist(), above, strict=False)
        ]
        fakes = {"unmatched": ratio(unmatched, tracks), "impure": ratio(impure, tracks)}
        return _rates(self.bins["hits"].sum(axis=2), ratio) | {
            "trackml_score": ratio(score, events),
            "by_pt": [row for row in rows if row["particles"]],
            "fakes_of_all_tracks": fakes,
        }

    def binned(self, ceiling: "TrackCounts") -> dict[str, list[dict[str, Any]]]:
        """List each axis's bins that hold anything. A rate is [value, lower, upper] or None."""
        return {
            axis: [
                {"from": ratio(edges[at], 1), "to": ratio(edges[at + 1], 1)}
                | _rates(self.bins[axis][..., at], interval)
                | {"ceiling": _rates(ceiling.bins[axis][..., at], interval)}
                for at in np.flatnonzero(self.bins[axis][0, :, :-1].any(axis=0))
            ]
            for axis, edges in _EDGES.items()
        }


def track_metrics(tracks: Tracks, truth: Truth, settings: TrackSettings) -> TrackMetrics:
    """Measure one event's tracks.

    Example:
        track_metrics(Tracks.from_ids(track_id), truth, TrackSettings())["efficiency"]
    """
    return count_tracks(tracks, truth, settings, tracks.n_hits)[0].metrics()


def count_tracks(
    tracks: Tracks, truth: Truth, settings: TrackSettings, event_size: int
) -> tuple[TrackCounts, Matches]:
    is_target = targets_among(truth, settings)
    matches = match(tracks, truth, is_target)
    chosen = matches._replace(fake=np.vstack([matches.fakes(settings), matches.fake[1:]]))
    is_scored = matches.are_of(is_target) | (settings.scored == "all")
    values = {}
    for name in ("pt", "eta"):
        values[name] = truth.column(name), np.append(truth.column(name), np.nan)[matches.majority]
    values["hits"] = np.full(truth.n_particles, event_size), np.full(len(tracks), event_size)
    values["length"] = truth.hit_counts("layer_hits"), tracks.sizes
    bins = {x: _histogram(_EDGES[x], values[x], (is_target, is_scored), chosen) for x in _EDGES}
    every = targets_among(truth, settings, at_any_pt=True)
    counted = every, matches.are_of(every)
    bins["threshold"] = _histogram(_THRESHOLDS, values["pt"], counted, matches)
    sums = matches.score or 0, matches.score is not None, *matches.fake[:2].sum(axis=1), len(tracks)
    return TrackCounts(bins, np.array(sums)), matches


def _histogram(edges: np.ndarray, values: _Both, counted: _Both, matches: Matches) -> np.ndarray:
    particle_bin, track_bin = ((np.digitize(x, edges) - 1) % len(edges) for x in values)
    (is_target, is_scored), counts = counted, []
    for found, fake, duplicate in zip(*matches[:3], strict=True):
        chosen = [particle_bin[is_target], particle_bin[is_target & found]]
        chosen += [track_bin[is_scored & kind] for kind in (True, fake, duplicate)]
        counts.append([np.bincount(places, minlength=len(edges)) for places in chosen])
    return np.array(counts)


def _rates(counts: np.ndarray, share: Callable[[int, int], Any]) -> Any:
    rates = {}
    for name, (particles, found, tracks, fakes, repeats) in zip(MATCHINGS, counts, strict=True):
        efficiency = share(tracks - fakes, tracks) if name == "lhc" else share(found, particles)
        rates[name] = {"efficiency": efficiency, "fake_rate": share(fakes, tracks)}
        rates[name]["duplicate_rate"] = share(repeats, tracks)
    sizes = {"particles": int(counts[0, 0]), "candidates": int(counts[0, 2])}
    return rates.pop("double_majority") | sizes | rates


def ratio(part: float, whole: float) -> float | None:
    """Divide, or return None where the result would not be finite."""
    return float(part / whole) if whole and np.isfinite(part) else None


def interval(part: int, whole: int) -> list[float] | None:
    """Return a share with the ends of its 68% Clopper-Pearson interval."""
    if not whole:
        return None
    lower = betaincinv(part, whole - part + 1, _TAIL) if part else 0.0
    upper = betaincinv(part + 1, whole - part, 1 - _TAIL) if part < whole else 1.0
    return [float(part / whole), float(lower), float(upper)]
