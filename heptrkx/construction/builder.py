"""From one raw event to its graphs."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from heptrkx.construction.hit_selection import select_hits
from heptrkx.construction.layer_pairs import Joining
from heptrkx.construction.pairing import Cuts, connect
from heptrkx.construction.segments import crossings, true_segments
from heptrkx.data.geometry import pseudorapidity
from heptrkx.data.hits.detector import left_out_of_trackml
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.indexing import among, rows_of
from heptrkx.data.ingest import Report
from heptrkx.data.survey import Survey
from heptrkx.graph import Coordinates, EventGraph
from heptrkx.settings.sections import BuildSettings

PT_BINS = (0.0, 0.25, 0.5, 1.0, 2.0, 5.0)  # lower edges, in GeV
_ETA_RANGE = 4.0


def build(
    whole: RawEvent, joining: Joining, settings: BuildSettings, report: Report
) -> Iterator[EventGraph]:
    """The event's graph or sectors. What the construction's figures need goes into `report`."""
    counts = report.setdefault("counts", Counter[str]())
    layers, present = np.unique(joining.pairs), np.unique(whole.hits.layer)
    event = select_hits(whole, layers, settings.pt_min)
    length = settings.max_length if joining.by_distance else None
    edges = connect(
        event.hits, joining.pairs, Cuts(settings.phi_slope_max, settings.z0_max, length)
    )
    counts.update(hits=len(whole.hit_id), kept_hits=len(event.hit_id))
    labels = None
    if event.particles is not None:
        particle = event.particle_rows()
        labels = (particle[edges[0]] == particle[edges[1]]) & (particle[edges[0]] >= 0)
        labels[labels] = among(edges[:, labels], _segments(event), len(event.hit_id))
        # Choosing a part of TrackML's detector chooses the task. Elsewhere every layer counts.
        every = select_hits(whole, present, settings.pt_min)
        counts.update(edges=len(labels), true_edges=int(labels.sum()))
        counts.update(all_segments=_segments(every).shape[1])
        _count_segments(
            event if joining.is_trackml else every, event.hit_id[edges[:, labels]], joining, counts
        )
    unknown = ~np.isin(whole.hits.layer, layers)
    if joining.is_trackml:
        unknown &= ~left_out_of_trackml(whole.hits, layers)
    counted = np.union1d(layers, whole.hits.layer[unknown])
    graph = as_graph(event, edges, labels, particle_table(whole, counted))
    searched = rows_of(event.hit_id, whole.hit_id)
    add_survey(report, Survey.of(whole.hits, searched, unknown), settings)
    yield from sectors_of(graph, event, settings)


def add_survey(report: Report, survey: Survey, settings: BuildSettings) -> None:
    sectors = settings.phi_sectors * settings.eta_sectors
    report.setdefault("surveys", []).extend(survey.for_sectors(sectors))


def surveys_in(reports: list[Report]) -> Report:
    """For the notes of the store that has these reports' graphs."""
    return {"surveys": [survey for report in reports for survey in report["surveys"]]}


def _segments(event: RawEvent) -> np.ndarray:
    assert event.particles is not None
    return true_segments(event.hits, event.particle_rows(), event.particles["vz"])


def _count_segments(
    event: RawEvent, true_edges: np.ndarray, joining: Joining, counts: Counter[str]
) -> None:
    """How many of the event's true segments are among `true_edges`, which are [2, E] hit ids."""
    assert event.particles is not None
    segments = _segments(event)
    ends = rows_of(true_edges.ravel(), event.hit_id).reshape(2, -1)
    found = among(segments, ends, len(event.hit_id))
    layers = np.union1d(event.hits.layer, joining.pairs)
    crossed = np.searchsorted(layers, event.hits.layer[segments])
    paired = among(crossed, np.searchsorted(layers, joining.pairs).T, len(layers))
    counts.update(segments=len(found), found=int(found.sum()), paired=int(paired.sum()))
    if "pt" in event.particles:
        pt = event.particles["pt"][event.particle_rows()[segments[0]]]
        for low, high in itertools.pairwise((*PT_BINS, np.inf)):
            inside = (low <= pt) & (pt < high)
            counts[f"segments from {low}"] += int(inside.sum())
            counts[f"found from {low}"] += int((inside & found).sum())


def as_graph(
    event: RawEvent, edges: np.ndarray, labels: np.ndarray | None, particles: dict[str, np.ndarray]
) -> EventGraph:
    columns = {"hit_id": event.hit_id, "particle_id": event.particle_id, "weight": event.weight}
    if event.has_layers:
        columns |= {"layer": event.hits.layer, "module_id": event.module_id}
    coordinates = Coordinates()
    return EventGraph(
        np.stack(event.hits[:3], axis=1) / coordinates.scales,
        edges[0],
        edges[1],
        labels,
        name=event.name,
        coordinates=coordinates,
        node_columns={name: column for name, column in columns.items() if column is not None},
        particle_columns=particles,
    )


def particle_table(whole: RawEvent, layers: np.ndarray) -> dict[str, np.ndarray]:
    """Every particle, whatever the cuts left of it, so that track metrics count those losses."""
    if whole.particles is None:
        return {}
    count, particle = len(whole.particles["vz"]), whole.particle_rows()
    on_layers = np.where(np.isin(whole.hits.layer, layers), particle, -1)
    rows, starts = crossings(whole.hits, on_layers, whole.particles["vz"])
    table = {name: column for name, column in whole.particles.items() if name != "vz"}
    table["hits"] = np.bincount(particle[rows[starts]], minlength=count)  # layers crossed
    table["all_hits"] = np.bincount(particle[particle >= 0], minlength=count)
    if whole.weight is not None:
        sums = np.bincount(particle[particle >= 0], whole.weight[particle >= 0], count)
        table["weight"] = sums.astype(float)  # of no hits, they are integers
    return table


def sectors_of(graph: EventGraph, event: RawEvent, settings: BuildSettings) -> Iterator[EventGraph]:
    """A sector has its own hits, the edges that they receive, and those edges' senders."""
    n_phi, n_eta = settings.phi_sectors, settings.eta_sectors
    if n_phi * n_eta == 1:
        yield graph
        return
    r, phi, z, _ = event.hits
    by_phi = np.digitize(phi, np.linspace(-np.pi, np.pi, n_phi + 1)[1:-1])
    by_eta = np.digitize(
        pseudorapidity(r, z), np.linspace(-_ETA_RANGE, _ETA_RANGE, n_eta + 1)[1:-1]
    )
    sector = by_phi * n_eta + by_eta
    home = np.zeros(0, int)
    if event.particles is not None:  # a particle counts once, in the sector of its first hit
        home, particle = np.zeros(len(event.particles["vz"]), int), event.particle_rows()
        rows = crossings(event.hits, particle, event.particles["vz"])[0]
        first = rows[np.unique(particle[rows], return_index=True)[1]]
        home[particle[first]] = sector[first]
    for number in range(n_phi * n_eta):
        nodes = sector == number
        edges = np.flatnonzero(nodes[graph.receivers])
        nodes[graph.senders[edges]] = True
        yield dataclasses.replace(
            graph.subgraph(np.flatnonzero(nodes), edges),
            name=f"{graph.name}_g{number:03d}",
            particle_columns={k: v[home == number] for k, v in graph.particle_columns.items()},
        )
