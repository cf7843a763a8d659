"""The graph of the edges that a construction in stages found, and the figures of many such."""

from collections import Counter

import numpy as np

from heptrkx.construction.builder import as_graph, surveys_in
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.ingest import Report
from heptrkx.graph import EventGraph
from heptrkx.settings.sections import BuildSettings


def joined_graph(
    event: RawEvent,
    rows: np.ndarray,
    original: np.ndarray,
    edges: np.ndarray,
    particles: dict[str, np.ndarray],
    report: Report,
) -> tuple[EventGraph, RawEvent, np.ndarray]:
    """The graph, its hits, and which of the searched hits those are.

    Args:
        rows: [N] of the searched hits in the event.
        original: [N] the first of them that is at each one's place.
        edges: [2, E] among them.
    """
    joined = np.zeros(len(rows), bool)
    joined[edges] = True
    joined = joined[original]
    kept, ends = event.take(rows[joined]), (np.cumsum(joined) - 1)[edges]
    counts = report.setdefault("counts", Counter[str]())
    counts.update(hits=len(event.hit_id), kept_hits=len(kept.hit_id), searched=len(rows))
    labels = None
    if event.particles is not None:
        inner, outer = kept.particle_rows()[ends]
        labels = (inner == outer) & (inner >= 0)
        counts.update(edges=len(labels), true_edges=int(labels.sum()))
    return as_graph(kept, ends, labels, particles), kept, joined


def notes_of(reports: list[Report], settings: BuildSettings) -> Report:
    total = sum((Counter(report["counts"]) for report in reports), Counter[str]())
    figures = {
        "purity": total["true_edges"] / total["edges"] if total["edges"] else None,
        "aims_at_pt": settings.pt_target,
        "truth_pt_cut": None,
        "raw_hits": total["hits"],
        "searched_hits": total["searched"],
        "kept_hits": total["kept_hits"],
    }
    return {"construction": figures, "build": settings.model_dump()} | surveys_in(reports)
