"""One event through the embedding, the triplets and the filter, and into its graph."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from heptrkx.construction.builder import add_survey, particle_table, sectors_of
from heptrkx.construction.edges import best_margins, edges_of
from heptrkx.construction.examples import generator_for, triplet_examples
from heptrkx.construction.joining import joined_graph, notes_of
from heptrkx.construction.learned import cuts
from heptrkx.construction.learned.detector import Detector, PlacedHits
from heptrkx.construction.learned.embedding import Pairs, Reach, neighbours
from heptrkx.construction.learned.fitting import Truth, fit_detector, truth_of
from heptrkx.construction.learned.kernel import Kinks, NeighbourSearch, Scaling
from heptrkx.construction.learned.pair_examples import pair_examples
from heptrkx.construction.method import Events, Stage, Weights, identity_of
from heptrkx.construction.search import layers_of
from heptrkx.construction.stages import largest_pieces
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.ingest import Report
from heptrkx.data.survey import Survey
from heptrkx.errors import about
from heptrkx.graph import EventGraph
from heptrkx.settings.sections import BuildSettings

log = logging.getLogger(__name__)

_EMBEDDINGS = 2  # the second is trained on the first's mistakes, and takes its place
_FEWEST_STEPS = 400
_HITS_FOR_CUTS = 50_000  # of the training events, beside the held-out ones


@dataclasses.dataclass(frozen=True)
class LearnedConstruction:
    settings: BuildSettings
    detector: Detector
    kinks: Kinks
    scaling: Scaling
    reach: Reach | None = None  # fitted after the embeddings
    cut: float | None = None  # on the filter's logit, and fitted after that
    figures: dict[str, Any] | None = None  # of the graphs at that cut
    weights: Sequence[Weights] = ()
    threads: int = 1

    INHERITED: ClassVar[tuple[str, ...]] = ("filter_hidden",)
    FITTING_HITS: ClassVar[int] = 600_000
    reads_cells = False

    @classmethod
    def begun(cls, events: Events, settings: BuildSettings) -> Self:
        return cls(settings, *fit_detector(events, settings))

    def inherited(self, events: Events, settings: BuildSettings) -> Self:
        most = self.detector.most_hits
        for event in events():
            with about(event.name):
                self.detector.remarks(event, self.detector.place(event))
            most = max(most, len(event.hit_id))
        detector = dataclasses.replace(self.detector, most_hits=most)
        return type(self)(settings, detector, self.kinks, self.scaling)

    def for_training(self, threads: int) -> Self:
        return dataclasses.replace(self, threads=threads)

    def without_next_stage(self) -> Self | None:
        return None

    def to_json(self) -> dict[str, Any]:
        tuples = {"kinks": self.kinks, "scaling": self.scaling, "reach": self.reach}
        saved: dict[str, Any] = {key: value and value._asdict() for key, value in tuples.items()}
        saved |= {"cut": self.cut, "figures": self.figures}
        return {"detector": dataclasses.asdict(self.detector)} | saved

    @classmethod
    def from_json(cls, saved: dict[str, Any], settings: BuildSettings) -> Self:
        return cls(
            settings,
            Detector.from_json(saved["detector"]),
            Kinks(**saved["kinks"]),
            Scaling(**saved["scaling"]),
            saved["reach"] and Reach(**saved["reach"]),
            saved["cut"],
            saved["figures"],
        )

    def identity(self) -> Any:
        return identity_of(self)

    @property
    def stages(self) -> list[Stage]:
        # Longer training on few tracks would only learn them by heart.
        steps = min(self.settings.filter_steps, _FEWEST_STEPS + self.detector.segments)
        return [
            Stage("first_embedding", "embedding", None, max(steps // 4, 1)),
            Stage("embedding", "embedding", None, max(steps // 2, 1), "first_embedding"),
            Stage("filter", "perceptron", self.settings.filter_hidden, steps),
        ]

    @property
    def has_cuts(self) -> bool:
        trained = len(self.weights)
        last = self.cut if trained > _EMBEDDINGS else self.reach
        return trained < _EMBEDDINGS or last is not None

    def with_cuts(self, fitting: Events, held_out: Events) -> Self:
        def some_fitting() -> Iterator[RawEvent]:
            hits = 0
            for event in fitting():
                yield event
                if (hits := hits + len(event.hit_id)) >= _HITS_FOR_CUTS:
                    return

        if self.reach is None:
            samples = (map(self._pairs_and_segments, each()) for each in (some_fitting, held_out))
            reach = cuts.fit_reach(samples, self.settings.segment_efficiency)
            log.info("a hit is paired with up to %d neighbours in the embedding", reach.most)
            return dataclasses.replace(self, reach=reach)
        limits, on = cuts.limits_for(self.settings), "the validation events"
        if not (trial := cuts.trial_of(map(self._at_each_cut, held_out()), limits)).segments:
            trial = cuts.trial_of(map(self._at_each_cut, some_fitting()), limits)
            on = "the training events themselves"
        cut, figures = cuts.fit_cut(trial, self.settings, on)
        return dataclasses.replace(self, cut=cut, figures=figures)

    def examples(self, event: RawEvent) -> Iterator[EventGraph]:
        hits = self.detector.place(event)
        particle, segments = self._truth(event, hits)
        if len(self.weights) == _EMBEDDINGS:
            search, rng = self.search(hits), generator_for(event.name)

            def features_of(triplets: np.ndarray) -> np.ndarray:
                shifted = self.detector.shifted(hits, rng)
                return dataclasses.replace(search, hits=shifted).features_of(triplets)

            return triplet_examples(event.name, search, particle, features_of)
        found = self._pairs(hits, cuts.WIDEST) if self.weights else None
        return pair_examples(event.name, hits, self.detector, particle, segments, found)

    def search(self, hits: PlacedHits) -> NeighbourSearch:
        """It is given the placed hits alone, which hold no truth."""
        assert self.reach
        pairs = self._pairs(hits, self.reach).ends
        return NeighbourSearch(hits, self.detector, self.scaling, pairs, self.kinks, self.threads)

    def graphs(self, event: RawEvent, report: Report) -> Iterator[EventGraph]:
        """Its nodes are the hits that have an edge, and any others at the very same place."""
        assert self.cut is not None
        hits = self.detector.place(event)
        with about(event.name):
            report["messages"] += [(logging.WARNING, x) for x in self.detector.remarks(event, hits)]
        search = self.search(hits)
        found = search.filtered(layers_of(self.weights[-1]), self.cut)
        (edges, rank), features = _ranked_edges(found, hits, self.cut)
        best = rank < self.settings.max_edges_per_hit
        particles = {} if event.particles is None else _particles(event, search)
        graph, kept, _ = joined_graph(
            event, hits.rows, hits.original, edges[:, best], particles, report
        )
        graph = dataclasses.replace(graph, edge_features=features[best])
        survey = Survey.of(event.hits, hits.rows[hits.usable], unknown=hits.rows[:0])
        add_survey(report, survey, self.settings)
        yield from sectors_of(graph, kept, self.settings)

    def notes(self, reports: list[Report]) -> Report:
        geometry = dataclasses.asdict(self.detector.geometry)
        return notes_of(reports, self.settings) | {"geometry": geometry}

    def _pairs(self, hits: PlacedHits, reach: Reach) -> Pairs:
        latest = self.weights[:_EMBEDDINGS][-1]
        return neighbours(hits, self.detector, latest, reach, self.threads)

    def _truth(self, event: RawEvent, hits: PlacedHits) -> Truth:
        return truth_of(event, hits, self.detector.geometry.short_step, self.settings.pt_target)

    def _pairs_and_segments(self, event: RawEvent) -> tuple[Pairs, np.ndarray]:
        hits = self.detector.place(event)
        return self._pairs(hits, cuts.WIDEST), self._truth(event, hits).segments

    def _at_each_cut(self, event: RawEvent) -> tuple[list[cuts.Candidates], np.ndarray, int]:
        hits = self.detector.place(event)
        found = self.search(hits).filtered(layers_of(self.weights[-1]), cuts.LOWEST_LOGIT)
        each = [_ranked_edges(found[found["logit"] > x], hits, x)[0] for x in cuts.tried_cuts()]
        return each, self._truth(event, hits).segments, len(hits.rows)


def _ranked_edges(
    found: np.ndarray, hits: PlacedHits, cut: float
) -> tuple[cuts.Candidates, np.ndarray]:
    """Also their features."""
    edges, features = edges_of([found], len(hits.rows), cut)
    order = np.lexsort((-best_margins(features), edges[0]))
    earlier, rank = edges[0, order], np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order)) - np.searchsorted(earlier, earlier)
    return cuts.Candidates(edges, rank), features


def _particles(event: RawEvent, search: NeighbourSearch) -> dict[str, np.ndarray]:
    table, hits = particle_table(event, np.unique(event.hits.layer)), search.hits
    copies = np.stack([hits.original, np.arange(len(hits.rows))])[:, ~hits.usable]
    links, particle = np.hstack([search.pairs, copies]), event.particle_rows()[hits.rows]
    joined = largest_pieces(links, particle, len(table["hits"]))
    return table | {"layer_hits": table["all_hits"], "after_neighbours": joined}
