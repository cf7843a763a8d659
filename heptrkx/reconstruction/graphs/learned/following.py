"""`build.method=learned` where the layers are surfaces, so that its triplets can be followed."""

import functools
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import logit

from heptrkx.event.calibration import Calibration
from heptrkx.event.graph import EventGraph
from heptrkx.event.truth import Truth
from heptrkx.reconstruction.findings import Findings, Pass, Search
from heptrkx.reconstruction.fitting.calibrating import calibrate
from heptrkx.reconstruction.fitting.sample import Sample
from heptrkx.reconstruction.follower import Follower
from heptrkx.reconstruction.graphs.builder import Events, StageModel
from heptrkx.reconstruction.graphs.claims import (
    are_too_short,
    follow_seeds,
    join_claims,
    track_builder_for,
)
from heptrkx.reconstruction.graphs.examples import generator_for, triplet_examples
from heptrkx.reconstruction.graphs.learned.builder import EMBEDDINGS, LearnedBuilder
from heptrkx.reconstruction.graphs.learned.fitting import fit_search
from heptrkx.reconstruction.graphs.learned.search import Kinks, NeighbourSearch, frame_of
from heptrkx.reconstruction.graphs.triplet_search import layers_of
from heptrkx.reconstruction.track_fitter import TrackFitter
from heptrkx.settings.sections import BuildSettings

log = logging.getLogger(__name__)

_CUT = float(logit(0.05))  # on a seed's score
_FIRST_EFFICIENCY = 0.8  # for the first pass's kinks, which then keep 95% of the triplets
_MORE_NEIGHBOURS = 4  # times as many in the second pass as in the first
_STRAIGHTEST = 3  # of the ways in which a pair goes on
_MOST_IN_CLOUDS = 0.05  # of the hits, that may be on layers which are no surfaces
_NO_SURFACES = "the hits have no layers that are surfaces, so triplets are not followed"


class Following(NamedTuple):
    calibration: Calibration  # in the fitted frame, as the hit table is
    overlaps: float  # the share of the crossings that have a second hit
    first_kinks: Kinks
    has_second_pass: bool = True


@dataclass(frozen=True)
class FollowedBuilder(LearnedBuilder):
    """Its first pass pairs each hit with few neighbours. The second has all that are then free."""

    following: Following | None = None  # None where nothing is followed

    @classmethod
    def fitted(cls, events: Events, settings: BuildSettings) -> Self:
        return super().fitted(events, settings).with_surfaces(events)

    def refitted(self, events: Events, settings: BuildSettings) -> Self:
        """The weights are for graphs of one kind, so it follows only if its source did."""
        kept = super().refitted(events, settings)
        return kept.with_surfaces(events) if self.following else kept

    def with_surfaces(self, events: Events) -> Self:
        if not self.detector.layers:
            log.info(_NO_SURFACES)
            return self
        if are_too_short(events):
            log.info("hardly a particle crosses more than three layers, so nothing is followed")
            return self
        sample = Sample.of(events())
        found = calibrate(sample, frame_of(self.detector)[0], None)
        clouds = [each.layer for each in found.surfaces if each.shape == "cloud"]
        if np.isin(sample.hits.layer, clouds).mean() > _MOST_IN_CLOUDS:
            log.info(_NO_SURFACES)
            return self
        crossed = np.stack([sample.tracks.track_rows, sample.track_hits.layer])
        is_second = ~np.diff(crossed).any(axis=0)
        narrow = self.settings.model_copy(update={"segment_efficiency": _FIRST_EFFICIENCY})
        following = Following(
            Calibration(found.surfaces, found.field, found.energy_loss),
            float((is_second.sum() + 1) / (is_second.size + 2)),
            fit_search(events, self.detector, narrow)[1],
        )
        return replace(self, following=following)

    def to_json(self) -> dict[str, Any]:
        if not (own := self.following):
            return super().to_json()
        return super().to_json() | {
            "following": own._asdict() | {"calibration": own.calibration.to_json()}
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any], settings: BuildSettings) -> Self:
        plain = super().from_json(saved, settings)
        if not (own := saved.get("following")):
            return plain
        parts = {
            "calibration": Calibration.from_json(own["calibration"]),
            "first_kinks": Kinks(*own["first_kinks"]),
        }
        return replace(plain, following=Following(**own | parts))

    @property
    def models(self) -> list[StageModel]:
        models = super().models
        is_wanted = self.following and self.following.has_second_pass
        return [*models, models[-1]._replace(name="second_filter")] if is_wanted else models

    def without_next_model(self) -> Self | None:
        if not self.following or len(self.weights) <= EMBEDDINGS:
            return None
        return replace(self, following=self.following._replace(has_second_pass=False))

    @property
    def needs_thresholds(self) -> bool:
        return super().needs_thresholds and not (self.following and self.reach)

    @property
    def track_builder(self) -> str | None:
        return self.following and track_builder_for(self.detector)

    def examples(self, findings: Findings, truth: Truth) -> Iterator[EventGraph]:
        if not self.following or len(self.weights) < EMBEDDINGS:
            return super().examples(findings, truth)
        name, search = findings.hits.name, self._search_of_pass(findings)
        features_of = functools.partial(search.features_when_shifted, generator_for(name))
        return triplet_examples(name, search, truth.take(findings.table.rows), features_of)

    def tabulate(self, findings: Findings) -> Findings:
        findings = super().tabulate(findings)
        if not self.following or len(self.weights) < EMBEDDINGS:
            return findings
        follower = Follower.of_depths(
            findings.hits, findings.table, self._fitter, self.following.overlaps
        )
        return replace(findings, follower=follower, embedded=self.embedded(findings.table))

    @functools.cached_property
    def _fitter(self) -> TrackFitter:
        assert self.following
        return TrackFitter(self.following.calibration, self.threads)

    @property
    def passes(self) -> list[Pass]:
        if not self.following:
            return super().passes
        shares = False, self.detector.shares_hits
        return [
            Pass(model.name, [self._find_seeds, functools.partial(follow_seeds, may_share=share)])
            for model, share in zip(
                self.models[EMBEDDINGS : len(self.weights)], shares, strict=False
            )
        ]

    def _search_of_pass(self, findings: Findings) -> NeighbourSearch:
        assert self.reach and self.following and findings.embedded
        kinks, most = self.kinks, _MORE_NEIGHBOURS * self.settings.max_edges_per_hit
        if not findings.searches:
            kinks, most = self.following.first_kinks, self.settings.max_edges_per_hit
        reach, free = self.reach._replace(most=min(self.reach.most, most)), findings.searchable
        pairs, is_free = findings.embedded.neighbours(free, reach, self.threads).ends, None
        if findings.searches and self.detector.shares_hits:
            earlier, is_free = findings.searches[0].pairs, free
            pairs = np.hstack([pairs, earlier[:, ~free[earlier].all(axis=0)]])
            pairs = pairs[:, np.argsort(pairs[0], kind="stable")]
        given = findings.table, self.detector, self.scaling, pairs, kinks
        return NeighbourSearch(*given, self.threads, is_free, _STRAIGHTEST)

    def _find_seeds(self, findings: Findings) -> Findings:
        search = self._search_of_pass(findings)
        found = search.filtered(layers_of(self.weights[EMBEDDINGS + len(findings.searches)]), _CUT)
        own = Search(findings.searchable, found, search.pairs)
        return replace(findings, searches=(*findings.searches, own))

    def join(self, findings: Findings) -> Findings:
        return join_claims(findings) if self.following else super().join(findings)

    def surviving_links(self, findings: Findings, truth: Truth) -> dict[str, np.ndarray]:
        return {} if self.following else super().surviving_links(findings, truth)
