"""`build.method=learned` where the layers are surfaces, so that its triplets can be followed."""

import functools
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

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
from heptrkx.reconstruction.graphs.claims import follow_seeds, join_claims, track_builder_for
from heptrkx.reconstruction.graphs.examples import generator_for, triplet_examples
from heptrkx.reconstruction.graphs.learned.builder import EMBEDDINGS, LearnedBuilder
from heptrkx.reconstruction.graphs.learned.search import NeighbourSearch, frame_of
from heptrkx.reconstruction.graphs.triplet_search import layers_of
from heptrkx.reconstruction.track_fitter import TrackFitter
from heptrkx.settings.sections import BuildSettings

log = logging.getLogger(__name__)

_CUT = float(logit(0.02))  # on a seed's score
_MOST_IN_CLOUDS = 0.05  # of the hits, that may be on layers which are no surfaces


@dataclass(frozen=True)
class FollowedBuilder(LearnedBuilder):
    """Its first pass pairs each hit with few neighbours. The second has all that are then free."""

    calibration: Calibration | None = None  # None where nothing is followed
    has_second_pass: bool = True

    @classmethod
    def fitted(cls, events: Events, settings: BuildSettings) -> Self:
        return super().fitted(events, settings).with_surfaces(events)

    def refitted(self, events: Events, settings: BuildSettings) -> Self:
        """The weights are for graphs of one kind, so it follows only if its source did."""
        kept = super().refitted(events, settings)
        return kept.with_surfaces(events) if self.calibration else kept

    def with_surfaces(self, events: Events) -> Self:
        sample = Sample.of(events())
        if self.detector.layers:
            calibration = calibrate(sample, frame_of(self.detector)[0], None)
            clouds = [each.layer for each in calibration.surfaces if each.shape == "cloud"]
            if np.isin(sample.hits.layer, clouds).mean() <= _MOST_IN_CLOUDS:
                # The hit table is in the fitted frame already, whose axis is the beam.
                own = Calibration(calibration.surfaces, calibration.field, calibration.energy_loss)
                return replace(self, calibration=own)
        log.info("the hits have no layers that are surfaces, so their triplets are not followed")
        return self

    def to_json(self) -> dict[str, Any]:
        if not self.calibration:
            return super().to_json()
        own = {"calibration": self.calibration.to_json(), "has_second_pass": self.has_second_pass}
        return super().to_json() | own

    @classmethod
    def from_json(cls, saved: dict[str, Any], settings: BuildSettings) -> Self:
        plain = super().from_json(saved, settings)
        if "calibration" not in saved:
            return plain
        calibration = Calibration.from_json(saved["calibration"])
        return replace(plain, calibration=calibration, has_second_pass=saved["has_second_pass"])

    @property
    def models(self) -> list[StageModel]:
        models = super().models
        is_wanted = self.calibration and self.has_second_pass
        return [*models, models[-1]._replace(name="second_filter")] if is_wanted else models

    def without_next_model(self) -> Self | None:
        return replace(self, has_second_pass=False) if len(self.weights) > EMBEDDINGS else None

    @property
    def needs_thresholds(self) -> bool:
        return super().needs_thresholds and not (self.calibration and self.reach)

    @property
    def track_builder(self) -> str | None:
        return self.calibration and track_builder_for(self.detector)

    def examples(self, findings: Findings, truth: Truth) -> Iterator[EventGraph]:
        if not self.calibration or len(self.weights) < EMBEDDINGS:
            return super().examples(findings, truth)
        name, search = findings.hits.name, self._search_of_pass(findings)
        features_of = functools.partial(search.features_when_shifted, generator_for(name))
        return triplet_examples(name, search, truth.take(findings.table.rows), features_of)

    def tabulate(self, findings: Findings) -> Findings:
        findings = super().tabulate(findings)
        if not self.calibration or len(self.weights) < EMBEDDINGS:
            return findings
        follower = Follower.of_depths(findings.hits, findings.table, self._fitter)
        return replace(findings, follower=follower, embedded=self.embedded(findings.table))

    @functools.cached_property
    def _fitter(self) -> TrackFitter:
        assert self.calibration
        return TrackFitter(self.calibration, self.threads)

    @property
    def passes(self) -> list[Pass]:
        if not self.calibration:
            return super().passes
        shares = False, self.detector.shares_hits
        return [
            Pass(model.name, [self._find_seeds, functools.partial(follow_seeds, may_share=share)])
            for model, share in zip(
                self.models[EMBEDDINGS : len(self.weights)], shares, strict=False
            )
        ]

    def _search_of_pass(self, findings: Findings) -> NeighbourSearch:
        assert self.reach and findings.embedded
        reach, free, is_free = self.reach, findings.searchable, None
        if not findings.searches:
            reach = reach._replace(most=min(reach.most, self.settings.max_edges_per_hit))
        pairs = findings.embedded.neighbours(free, reach, self.threads).ends
        if findings.searches and self.detector.shares_hits:
            earlier, is_free = findings.searches[0].pairs, free
            pairs = np.hstack([pairs, earlier[:, ~free[earlier].all(axis=0)]])
            pairs = pairs[:, np.argsort(pairs[0], kind="stable")]
        given = findings.table, self.detector, self.scaling, pairs, self.kinks
        return NeighbourSearch(*given, self.threads, is_free)

    def _find_seeds(self, findings: Findings) -> Findings:
        search = self._search_of_pass(findings)
        found = search.filtered(layers_of(self.weights[EMBEDDINGS + len(findings.searches)]), _CUT)
        own = Search(findings.searchable, found, search.pairs)
        return replace(findings, searches=(*findings.searches, own))

    def join(self, findings: Findings) -> Findings:
        return join_claims(findings) if self.calibration else super().join(findings)

    def surviving_links(self, findings: Findings, truth: Truth) -> dict[str, np.ndarray]:
        return {} if self.calibration else super().surviving_links(findings, truth)
