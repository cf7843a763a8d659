"""The builder that pairs hits in a learned embedding, and filters the triplets of those pairs."""

import functools
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from heptrkx.errors import about
from heptrkx.event.detector import Detector, Extent, Layer
from heptrkx.event.geometry import Geometry
from heptrkx.event.graph import EventGraph
from heptrkx.event.hits import Hits
from heptrkx.event.truth import Truth
from heptrkx.reconstruction.findings import Findings, Pass, Search
from heptrkx.reconstruction.graphs.builder import Events, StageModel, TrainedBuilder, with_graph
from heptrkx.reconstruction.graphs.examples import generator_for, triplet_examples
from heptrkx.reconstruction.graphs.hit_checks import check_hits
from heptrkx.reconstruction.graphs.learned import thresholds
from heptrkx.reconstruction.graphs.learned.embedding import Embedded, Pairs, Reach
from heptrkx.reconstruction.graphs.learned.fitting import fit_detector, fit_search, segments_of
from heptrkx.reconstruction.graphs.learned.pair_examples import pair_examples
from heptrkx.reconstruction.graphs.learned.search import (
    Kinks,
    NeighbourSearch,
    Scaling,
    frame_of,
    table_by_depth,
)
from heptrkx.reconstruction.graphs.triplet_edges import best_margins, edges_of
from heptrkx.reconstruction.graphs.triplet_search import layers_of
from heptrkx.reconstruction.hit_table import HitTable
from heptrkx.settings.sections import BuildSettings

log = logging.getLogger(__name__)

EMBEDDINGS = 2  # the second is trained on the first's mistakes, and takes its place
_FEWEST_STEPS = 400
_HITS_FOR_THRESHOLDS = 50_000  # of the training events, beside the held-out ones


@dataclass(frozen=True)
class LearnedBuilder(TrainedBuilder):
    kinks: Kinks
    scaling: Scaling
    reach: Reach | None = None  # fitted after the embeddings
    cut: float | None = None  # on the filter's logit, and fitted after the filter
    figures: dict[str, Any] | None = None  # of the graphs at that cut

    FITTING_HITS = 600_000

    @classmethod
    def fitted(cls, events: Events, settings: BuildSettings) -> Self:
        return cls(settings, *fit_search(events, fit_detector(events, settings), settings))

    def refitted(self, events: Events, settings: BuildSettings) -> Self:
        """Keep the frame and scales that the weights rely on, and widen the kinks if need be."""
        extent = frame_of(self.detector)[1]
        for hits, _ in events():
            with about(hits.name):
                check_hits(self.detector, hits)
            extent = extent._replace(most_hits=max(extent.most_hits, len(hits)))
        kinks = Kinks(*map(max, self.kinks, fit_search(events, self.detector, settings)[1]))
        return type(self)(settings, replace(self.detector, extent=extent), kinks, self.scaling)

    def to_json(self) -> dict[str, Any]:
        detector, (geometry, extent) = self.detector, frame_of(self.detector)
        known = {"geometry": asdict(geometry), "layers": detector.column("number").tolist()}
        known |= {"steps": detector.transitions, "has_modules": detector.has_modules}
        tuples = {"kinks": self.kinks, "scaling": self.scaling, "reach": self.reach}
        saved: dict[str, Any] = {key: value and value._asdict() for key, value in tuples.items()}
        saved |= {"cut": self.cut, "figures": self.figures}
        return {"detector": known | extent._asdict(), **saved}

    @classmethod
    def from_json(cls, saved: dict[str, Any], settings: BuildSettings) -> Self:
        known = dict(saved["detector"])
        detector = Detector(
            [Layer(number) for number in known.pop("layers")],
            known.pop("steps"),
            has_modules=known.pop("has_modules"),
            geometry=Geometry.from_json(known.pop("geometry")),
            extent=Extent(**known),
        )
        search = Kinks(**saved["kinks"]), Scaling(**saved["scaling"])
        reach = saved["reach"] and Reach(**saved["reach"])
        return cls(settings, detector, *search, reach, saved["cut"], saved["figures"])

    @property
    def models(self) -> list[StageModel]:
        # Longer training on few tracks would only learn them by heart.
        steps = min(self.settings.filter_steps, _FEWEST_STEPS + frame_of(self.detector)[1].segments)
        return [
            StageModel("first_embedding", "embedding", None, max(steps // 4, 1)),
            StageModel("embedding", "embedding", None, max(steps // 2, 1), "first_embedding"),
            StageModel("filter", "perceptron", self.settings.filter_hidden, steps),
        ]

    @property
    def needs_thresholds(self) -> bool:
        if len(self.weights) == EMBEDDINGS:
            return self.reach is None
        return len(self.weights) > EMBEDDINGS and self.cut is None

    def with_thresholds(self, fitting: Events, held_out: Events) -> Self:
        def some_fitting() -> Iterator[tuple[Hits, Truth]]:
            count = 0
            for event in fitting():
                yield event
                if (count := count + len(event[0])) >= _HITS_FOR_THRESHOLDS:
                    return

        def with_segments(events: Events) -> Iterator[tuple[HitTable, np.ndarray]]:
            for hits, truth in events():
                table = table_by_depth(hits, self.detector)
                yield table, segments_of(table, truth, self.detector, self.settings)

        def trial(events: Events) -> thresholds.Trial:
            each = ((self._at_each_cut(x), true, len(x.rows)) for x, true in with_segments(events))
            return thresholds.trial_of(each, thresholds.limits_for(self.settings))

        if self.reach is None:
            samples = (
                ((self._pairs(x, thresholds.WIDEST), true) for x, true in with_segments(events))
                for events in (some_fitting, held_out)
            )
            reach = thresholds.fit_reach(samples, self.settings.segment_efficiency)
            log.info("a hit is paired with up to %d neighbours in the embedding", reach.most)
            return replace(self, reach=reach)
        tried, on = trial(held_out), "the validation events"
        if not tried.segments:
            tried, on = trial(some_fitting), "the training events themselves"
        cut, figures = thresholds.fit_cut(tried, self.settings, on)
        return replace(self, cut=cut, figures=figures)

    def examples(self, findings: Findings, truth: Truth) -> Iterator[EventGraph]:
        name, table = findings.hits.name, findings.table
        own = truth.take(table.rows)
        if len(self.weights) == EMBEDDINGS:
            search = self.search(table)
            features_of = functools.partial(search.features_when_shifted, generator_for(name))
            return triplet_examples(name, search, own, features_of)
        segments = segments_of(table, truth, self.detector, self.settings)
        found = self._pairs(table, thresholds.WIDEST) if self.weights else None
        return pair_examples(name, table, self.detector, own, segments, found)

    def tabulate(self, findings: Findings) -> Findings:
        return replace(findings, table=table_by_depth(findings.hits, self.detector))

    @property
    def passes(self) -> list[Pass]:
        return [] if self.cut is None else [Pass("filter", [self._find_triplets])]

    def search(self, table: HitTable) -> NeighbourSearch:
        assert self.reach
        pairs = self._pairs(table, self.reach).ends
        return NeighbourSearch(table, self.detector, self.scaling, pairs, self.kinks, self.threads)

    def _find_triplets(self, findings: Findings) -> Findings:
        assert self.cut is not None
        search = self.search(findings.table)
        found = search.filtered(layers_of(self.weights[-1]), self.cut)
        return replace(findings, searches=(Search(findings.searchable, found, search.pairs),))

    def join(self, findings: Findings) -> Findings:
        assert self.cut is not None
        (ends, rank), features = _ranked_edges(findings.searches[0].found, findings.table, self.cut)
        best = rank < self.settings.max_edges_per_hit
        return with_graph(findings, ends[:, best], features[best])

    def surviving_links(self, findings: Findings, truth: Truth) -> dict[str, np.ndarray]:
        return {"neighbours": findings.searches[0].pairs}

    def notes(self, total: Counter[str]) -> dict[str, Any]:
        return super().notes(total) | {"geometry": asdict(frame_of(self.detector)[0])}

    def _pairs(self, table: HitTable, reach: Reach) -> Pairs:
        return self.embedded(table).neighbours(table.is_original, reach, self.threads)

    def embedded(self, table: HitTable) -> Embedded:
        return Embedded.of(table, self.detector, self.weights[:EMBEDDINGS][-1])

    def _at_each_cut(self, table: HitTable) -> list[thresholds.Candidates]:
        found = self.search(table).filtered(layers_of(self.weights[-1]), thresholds.LOWEST_LOGIT)
        cuts = thresholds.TRIED_CUTS
        return [_ranked_edges(found[found["logit"] > cut], table, cut)[0] for cut in cuts]


def _ranked_edges(
    found: np.ndarray, table: HitTable, cut: float
) -> tuple[thresholds.Candidates, np.ndarray]:
    """Return the edges of these triplets, ranked among those of their hit, and their features."""
    edges, features = edges_of([found], len(table.rows), cut)
    order = np.lexsort((-best_margins(features), edges[0]))
    earlier, rank = edges[0, order], np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order)) - np.searchsorted(earlier, earlier)
    return thresholds.Candidates(edges, rank), features
