"""Telling without truth whether a model works on an event as it did on its validation events.

The measure is the number of sure links for each hit that was searched. A hit's sure links are its
edges that score above a level, up to the two that a track needs. Hits that are out of place,
another field and another beam spot all lower it. It is expected bin by bin in eta, so that an event
with only a part of the detector's hits is not taken for a bad one.
"""

import dataclasses
import operator
from typing import Any, NamedTuple

import numpy as np

from heptrkx.data.survey import ETA_BINS, Survey, eta_bins
from heptrkx.performance.fit_quality import Medians, misfit_counts, problem_with_misfits
from heptrkx.reconstruction.findings import Findings

LEVELS = (0.0, 1.0, 2.0, 3.0, 4.6)  # logits, of scores from 0.5 to 0.99
_MEDIAN_ABOVE = 2.0  # how far the median link must be above a level, for that level to be steady
_MOSTLY_SURE = 0.8  # the share of the links that must be above the chosen level
_FEWEST_HITS = 200  # of a bin, for it to have a rate of its own
_LEAST_SHARE = 0.7  # of the expected sure links. Dead modules and noise leave 0.75 and more.
_SPREADS = 4  # of the validation events, by which an event may also fall short
_LINKS_A_TRACK = 14  # links come and go a track at a time, which widens their Poisson spread
_MORE_UNKNOWN = 0.01  # of the hits, beyond the share of the validation events
_STRAY_HITS = 2  # on unknown layers, which are too few to be a track
ENOUGH_LINKS = 2000  # expected. Smaller events are judged together.


class Counts(NamedTuple):
    """The hits and links of one event, or the sum of several events'."""

    hits: np.ndarray  # [ETA_BINS] that were searched
    links: np.ndarray  # [2, LEVELS, ETA_BINS] above each level, and _MEDIAN_ABOVE higher
    unknown: int = 0  # hits on layers that the model does not know
    events: int = 1
    misfits: np.ndarray = misfit_counts()  # of any tracks that were fitted

    @classmethod
    def of(cls, scored: Findings, survey: Survey | None) -> "Counts":
        """Without a survey, the graph's nodes stand for the hits that were searched."""
        bins, logits = eta_bins(scored.hits, scored.graph_hits).astype(np.intp), scored.logits
        levels, linked = np.add.outer([0, _MEDIAN_ABOVE], LEVELS), np.flatnonzero(logits > 0)
        edges, places = np.unique(levels, return_inverse=True)
        # For each hit, how many of its edges are above each level.
        passed = np.searchsorted(edges, logits[linked]) - 1
        ends = scored.graph.senders[linked], scored.graph.receivers[linked]
        keys = np.add(ends, len(bins) * passed)
        above = np.bincount(keys.ravel(), minlength=len(edges) * len(bins))
        above = above.reshape(len(edges), -1)[::-1].cumsum(axis=0)[::-1]
        links = np.array([np.bincount(bins, np.minimum(x, 2), ETA_BINS) for x in above], np.int64)
        hits = np.array(survey.searched) if survey else np.bincount(bins, minlength=ETA_BINS)
        unknown = survey.unknown if survey else 0
        # Errors that have been raised until the tracks fit leave their chi2 nothing to tell.
        is_eased = scored.follower and scored.follower.allows_for_misplacement
        fitted = None if is_eased else scored.tracks
        return cls(hits, links[places.reshape(levels.shape)], unknown, 1, misfit_counts(fitted))

    def plus(self, other: "Counts") -> "Counts":
        return Counts._make(map(operator.add, self, other))


@dataclasses.dataclass(frozen=True)
class Reference:
    """What a model did on its validation events."""

    level: int | None  # a place in LEVELS; None for a model that is sure of too little to tell
    hits: list[int]  # in each bin of eta
    sure: list[int]  # links, likewise
    links: int  # above a score of 0.5
    spread: float  # of an event's sure links, as a share of those expected
    unknown: int
    surveyed: bool  # whether `hits` are those searched, and not just the graphs' nodes
    misfit: Medians | None = None  # of its fitted tracks, as fit_quality.py has it
    score_weights: list[float] | None = None  # that calibrate the tracks' score

    def scaled(self, share: float) -> "Reference":
        """For a model that seeks only this share of its usual particles."""
        sure = [round(share * each) for each in self.sure]
        return dataclasses.replace(self, sure=sure, links=round(share * self.links))

    def expected(self, counts: Counts) -> float:
        hits, sure = np.array(self.hits), np.array(self.sure)
        overall = sure.sum() / max(hits.sum(), 1)
        return float(counts.hits @ np.where(hits < _FEWEST_HITS, overall, sure / (hits + 1e-9)))

    def has_unknown_layers(self, counts: Counts) -> bool:
        usual = self.unknown / max(self.unknown + sum(self.hits), 1)
        allowed = (2 * usual + _MORE_UNKNOWN) * (counts.unknown + counts.hits.sum())
        return counts.unknown > max(allowed, _STRAY_HITS)

    def problem_with(self, counts: Counts) -> str | None:
        return self.shortfall(counts) or problem_with_misfits(counts.misfits, self.misfit)

    def shortfall(self, counts: Counts) -> str | None:
        """Say what is wrong with these events' scores, if anything is, and the likeliest cause."""
        if self.level is None:
            return None
        expected, sure = self.expected(counts), counts.links[0, self.level].sum()
        least = min(_LEAST_SHARE, 1 - _SPREADS * self.spread / np.sqrt(counts.events))
        if sure >= least * expected - 2 * np.sqrt(_LINKS_A_TRACK * expected / 2):
            return None
        is_unsure = sure < 0.85 * sum(self.sure) / self.links * counts.links[0, 0].sum()
        cause = (
            "Its scores are unsure, as when layers or modules are out of place, hits are measured "
            "less finely than in training, or the beam spot is longer (train.augment has shift_z)"
            if is_unsure
            else "The tracks that it finds look right, but are few, as in a stronger field, or "
            "with softer particles or far more noise than in training"
        )
        return (
            f"the model links {sure / expected:.0%} as many hits with confidence as on its "
            f"validation events. {cause}"
        )


class ReferenceTally:
    """Gathers a Reference event by event. Its sums are whole numbers, and so the same on any
    number of ranks."""

    def __init__(self) -> None:
        links = np.zeros((2, len(LEVELS), ETA_BINS), int)
        self._total = Counts(np.zeros(ETA_BINS, int), links, events=0)
        self._moments = np.zeros((3, len(LEVELS)), object)  # of each event's hits and sure links
        self._surveyed = True

    def add(self, counts: Counts, surveyed: bool) -> None:
        hits, sure = int(counts.hits.sum()), counts.links[0].sum(axis=1).astype(object)
        self._total, self._surveyed = self._total.plus(counts), self._surveyed and surveyed
        self._moments += np.array([sure * sure, sure * hits, 0 * sure + hits * hits])

    def merge(self, other: "ReferenceTally") -> None:
        self._total = self._total.plus(other._total)
        self._moments += other._moments
        self._surveyed &= other._surveyed

    def reference(self) -> dict[str, Any]:
        """Return the fields of a Reference, which JSON can hold."""
        total, (sure, well_above) = self._total, self._total.links.sum(axis=2)
        steady = (sure >= _MOSTLY_SURE * sure[0]) & (2 * well_above > sure[0])
        level = int(np.flatnonzero(steady)[-1]) if steady.any() else None
        at, spread = level or 0, 0.0
        if sure[at] and total.hits.any() and total.events > 1:
            rate, (squares, products, of_hits) = sure[at] / total.hits.sum(), self._moments[:, at]
            residuals = max(squares - 2 * rate * products + rate**2 * of_hits, 0)
            spread = float(np.sqrt(residuals / (total.events - 1)) * total.events / sure[at])
        counts = total.hits.tolist(), total.links[0, at].tolist(), int(sure[0])
        return dataclasses.asdict(Reference(level, *counts, spread, total.unknown, self._surveyed))
