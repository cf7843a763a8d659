"""One event through every pass, and into its graph."""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logit

from heptrkx.construction.builder import add_survey, particle_table, sectors_of
from heptrkx.construction.edges import edges_of, used_hits
from heptrkx.construction.examples import triplet_examples
from heptrkx.construction.joining import joined_graph, notes_of
from heptrkx.construction.layer_pairs import listed, trackml_pairs
from heptrkx.construction.method import Events, Stage, Weights, identity_of
from heptrkx.construction.search import layers_of
from heptrkx.construction.stages import WINDOW_STAGES, largest_pieces
from heptrkx.construction.triplets import kernel
from heptrkx.construction.triplets.cell_check import cells_disagree
from heptrkx.construction.triplets.fitting import fit_windows
from heptrkx.construction.triplets.hits import SortedHits, sort_hits
from heptrkx.construction.triplets.layers import Layers
from heptrkx.construction.triplets.truth import surviving_links
from heptrkx.construction.triplets.windows import Windows
from heptrkx.data.hits.detector import is_trackmls, left_out_of_trackml
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.ingest import Report
from heptrkx.data.survey import Survey
from heptrkx.errors import about
from heptrkx.graph import EventGraph
from heptrkx.settings.sections import BuildSettings

_SKIPPED_IN_TRAINING = 2000
_DENSE = "some hits are too dense to search around, so they are the middle of no triplet"
_OTHER_CELLS = (
    "the cells' shapes disagree with the tracks, as when ch0 and ch1 are swapped, so they go unused"
)

CLUSTER_FEATURES = (
    "1 if the hit's cluster is known, else 0 here and in the next two",
    "half the log of the cluster's length in cells",
    "the log of the cluster's charge over that of a track along the sensor's normal",
)


@dataclasses.dataclass(frozen=True)
class TripletConstruction:
    settings: BuildSettings
    layers: Layers
    windows: Sequence[Windows]  # of each pass
    weights: Sequence[Weights] = ()  # of the filters that have been trained so far
    threads: int = 1
    may_skip: int = 0  # hits of an event that are too dense to search around

    INHERITED: ClassVar[tuple[str, ...]] = (
        *("detector", "layer_pairs", "pt_target", "window_efficiency"),
        *("windows_by_layer", "second_pass", "second_efficiency", "filter_hidden"),
    )
    FITTING_HITS: ClassVar[int] = 6_000_000
    has_cuts = True  # the settings give them

    @classmethod
    def begun(cls, events: Events, settings: BuildSettings) -> Self:
        return cls(settings, *fit_windows(events, settings))

    def inherited(self, events: Events, settings: BuildSettings) -> Self:
        for event in events():
            with about(event.name):
                self.layers.remarks(event)
        return dataclasses.replace(self, settings=settings, weights=())

    def with_cuts(self, fitting: Events, held_out: Events) -> Self:
        return self

    def for_training(self, threads: int) -> Self:
        return dataclasses.replace(self, threads=threads, may_skip=_SKIPPED_IN_TRAINING)

    def without_next_stage(self) -> Self | None:
        passes = self.windows[: len(self.weights)]
        return dataclasses.replace(self, windows=passes) if passes else None

    @property
    def stages(self) -> list[Stage]:
        """Each pass's filter."""
        size = self.settings.filter_hidden, self.settings.filter_steps
        names = ("filter", "second_filter")[: len(self.windows)]
        return [Stage(name, "perceptron", *size) for name in names]

    @property
    def reads_cells(self) -> bool:
        return self.layers.low_charge is not None

    def to_json(self) -> dict[str, Any]:
        windows = [each.to_json() for each in self.windows]
        return {"layers": dataclasses.asdict(self.layers), "windows": windows}

    @classmethod
    def from_json(cls, saved: dict[str, Any], settings: BuildSettings) -> Self:
        windows = [Windows.from_json(each) for each in saved["windows"]]
        return cls(settings, Layers.from_json(saved["layers"]), windows)

    def identity(self) -> Any:
        return identity_of(self)

    def passes(self, hits: SortedHits) -> Iterator[tuple[kernel.Search, np.ndarray | None]]:
        """Each search with the triplets that it kept, up to the first that has no filter yet.

        They are given the sorted hits alone, which hold no truth.
        """
        usable, cut = hits.usable, logit(self.settings.filter_cut)
        for at, windows in enumerate(self.windows):
            search = kernel.Search(hits, windows, usable, self.threads, self.may_skip)
            search.refuse_crowding()
            if at == len(self.weights):
                yield search, None
                return
            found = search.filtered(layers_of(self.weights[at]), cut)
            yield search, found
            if at + 1 < len(self.windows):
                usable = usable & ~used_hits(found, len(usable))

    def examples(self, event: RawEvent) -> Iterator[EventGraph]:
        with about(event.name):
            hits = sort_hits(event, self.layers)
            *_, (search, _) = self.passes(hits)
            particle = event.particle_rows()[hits.rows]
            return triplet_examples(event.name, search, particle, search.features_of)

    def graphs(self, event: RawEvent, report: Report) -> Iterator[EventGraph]:
        """Its nodes are the hits that have an edge, and any others at the very same place."""
        with about(event.name):
            report["messages"] += [(logging.WARNING, text) for text in self.layers.remarks(event)]
            hits = sort_hits(event, self.layers)
            if cells_disagree(hits, self.windows[0], layers_of(self.weights[0]), self.threads):
                report["messages"].append((logging.WARNING, _OTHER_CELLS))
                hits = sort_hits(event._replace(clusters=None), self.layers)
            searches, found = zip(*self.passes(hits), strict=True)
        if any(search.skipped for search in searches):
            report["messages"].append((logging.WARNING, _DENSE))
        unknown = self._on_unknown_layers(event)
        add_survey(report, Survey.of(event.hits, hits.rows[hits.usable], unknown), self.settings)
        edges, features = edges_of(found, len(hits.rows), logit(self.settings.filter_cut))
        particles = {} if event.particles is None else self._particles(event, searches, unknown)
        graph, kept, joined = joined_graph(
            event, hits.rows, hits.original, edges, particles, report
        )
        width, length, log_path = hits.table[joined, 4:7].T
        clusters = np.stack([width > 0, np.log(np.maximum(length, 1)) / 2, log_path], axis=1)
        nodes = np.hstack([graph.nodes, clusters])
        graph = dataclasses.replace(graph, nodes=nodes, edge_features=features)
        yield from sectors_of(graph, kept, self.settings)

    def _on_unknown_layers(self, event: RawEvent) -> np.ndarray:
        """bool [N]. The layers of TrackML's detector that the settings leave out are known."""
        unknown = self.layers.places(event) < 0
        if unknown.any() and all(is_trackmls(x.number, x.at) for x in self.layers.each):
            unknown &= ~left_out_of_trackml(event.hits, self._chosen_layers)
        return unknown

    @functools.cached_property
    def _chosen_layers(self) -> np.ndarray:
        if isinstance(self.settings.layer_pairs, list) or not self.settings.layer_pairs:
            return np.unique(listed(self.settings) or trackml_pairs(self.settings))
        return self.layers.column("number")  # from a file, which this machine need not have

    def _particles(
        self, event: RawEvent, searches: Sequence[kernel.Search], unknown: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Hits on unknown layers count, so that a model's gaps do not shrink its targets."""
        counted = np.union1d(self.layers.column("number"), event.hits.layer[unknown])
        table = particle_table(event, counted)
        hits, particle, count = searches[0].hits, event.particle_rows(), len(table["hits"])
        on_layers = particle[np.isin(event.hits.layer, counted) & (particle >= 0)]
        table["layer_hits"] = np.bincount(on_layers, minlength=count)
        particle = particle[hits.rows]
        copies = np.stack([hits.original, np.arange(len(particle))])[:, ~hits.usable]
        each = [surviving_links(search, particle) for search in searches]
        for stage, links in zip(WINDOW_STAGES, zip(*each, strict=True), strict=True):
            table[f"after_{stage}"] = largest_pieces(np.hstack([*links, copies]), particle, count)
        return table

    def notes(self, reports: list[Report]) -> Report:
        return notes_of(reports, self.settings)
