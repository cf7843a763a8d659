"""One event through every pass, and into its graph."""

import dataclasses
import hashlib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import logit

from heptrkx.construction.builder import as_graph, particle_table, sectors_of
from heptrkx.construction.stages import STAGES, largest_pieces
from heptrkx.construction.triplets import kernel
from heptrkx.construction.triplets.edges import edges_of, used_hits
from heptrkx.construction.triplets.hits import SortedHits, sort_hits
from heptrkx.construction.triplets.layers import Layers
from heptrkx.construction.triplets.truth import surviving_links
from heptrkx.construction.triplets.windows import Windows
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.ingest import Report
from heptrkx.errors import about
from heptrkx.graph import EventGraph
from heptrkx.settings.sections import BuildSettings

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
    filters: Sequence[kernel.Layers] = ()  # of the passes that have been trained so far
    threads: int = 1

    @property
    def reads_cells(self) -> bool:
        return self.layers.low_charge is not None

    def to_json(self) -> dict[str, Any]:
        """All but the settings and the filters."""
        windows = [each.to_json() for each in self.windows]
        return {"layers": dataclasses.asdict(self.layers), "windows": windows}

    @classmethod
    def from_json(cls, saved: dict[str, Any], settings: BuildSettings) -> "TripletConstruction":
        windows = [Windows.from_json(each) for each in saved["windows"]]
        return cls(settings, Layers.from_json(saved["layers"]), windows)

    def identity(self) -> Any:
        arrays = (part for layers in self.filters for layer in layers for part in layer)
        weights = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
        return [self.settings.model_dump(), self.to_json(), weights]

    def passes(self, hits: SortedHits) -> Iterator[tuple[kernel.Search, np.ndarray | None]]:
        """Each search with the triplets that it kept, up to the first that has no filter yet.

        They are given the sorted hits alone, which hold no truth.
        """
        usable, cut = hits.usable, logit(self.settings.filter_cut)
        for at, windows in enumerate(self.windows):
            search = kernel.Search(hits, windows, usable, self.threads)
            if at == len(self.filters):
                yield search, None
                return
            found = kernel.filtered(search, self.filters[at], cut)
            yield search, found
            if at + 1 < len(self.windows):
                usable = usable & ~used_hits(found, len(usable))

    def graphs(self, event: RawEvent, report: Report) -> Iterator[EventGraph]:
        """Its nodes are the hits that have an edge, and any others at the very same place."""
        with about(event.name):
            report["messages"] += [(logging.WARNING, text) for text in self.layers.remarks(event)]
            hits = sort_hits(event, self.layers)
            searches, found = zip(*self.passes(hits), strict=True)
        edges, features = edges_of(found, len(hits.rows), logit(self.settings.filter_cut))
        joined = np.zeros(len(hits.rows), bool)
        joined[edges] = True
        joined = joined[hits.original]
        kept, ends = event.take(hits.rows[joined]), (np.cumsum(joined) - 1)[edges]
        counts = report.setdefault("counts", Counter[str]())
        counts.update(hits=len(event.hit_id), kept_hits=len(kept.hit_id), searched=len(hits.rows))
        labels, particles = None, {}
        if event.particles is not None:
            inner, outer = kept.particle_rows()[ends]
            labels = (inner == outer) & (inner >= 0)
            counts.update(edges=len(labels), true_edges=int(labels.sum()))
            particles = self._particles(event, searches)
        graph = as_graph(kept, ends, labels, particles)
        width, length, log_path = hits.table[joined, 4:7].T
        clusters = np.stack([width > 0, np.log(np.maximum(length, 1)) / 2, log_path], axis=1)
        nodes = np.hstack([graph.nodes, clusters])
        graph = dataclasses.replace(graph, nodes=nodes, edge_features=features)
        yield from sectors_of(graph, kept, self.settings)

    def _particles(
        self, event: RawEvent, searches: Sequence[kernel.Search]
    ) -> dict[str, np.ndarray]:
        table = particle_table(event, self.layers.column("number"))
        hits, particle, count = searches[0].hits, event.particle_rows(), len(table["hits"])
        on_layers = particle[(self.layers.places(event) >= 0) & (particle >= 0)]
        table["layer_hits"] = np.bincount(on_layers, minlength=count)
        particle = particle[hits.rows]
        copies = np.stack([hits.original, np.arange(len(particle))])[:, ~hits.usable]
        each = [surviving_links(search, particle) for search in searches]
        for stage, links in zip(STAGES, zip(*each, strict=True), strict=True):
            table[f"after_{stage}"] = largest_pieces(np.hstack([*links, copies]), particle, count)
        return table

    def notes(self, reports: list[Report]) -> Report:
        total = sum((Counter(report["counts"]) for report in reports), Counter[str]())
        figures = {
            "purity": total["true_edges"] / total["edges"] if total["edges"] else None,
            "aims_at_pt": self.settings.pt_target,
            "truth_pt_cut": None,
            "raw_hits": total["hits"],
            "searched_hits": total["searched"],
            "kept_hits": total["kept_hits"],
        }
        return {"construction": figures, "build": self.settings.model_dump()}
