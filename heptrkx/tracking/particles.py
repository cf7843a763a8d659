"""What tracks are held against: an event's particles, and which are reconstructable."""

import logging
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from heptrkx.construction.stages import STAGES
from heptrkx.data.dataset import Dataset
from heptrkx.data.geometry import pseudorapidity
from heptrkx.data.indexing import rows_of
from heptrkx.data.particle_ids import problem_with
from heptrkx.data.store import paths
from heptrkx.errors import InputError
from heptrkx.graph import NOISE, Frame
from heptrkx.settings.sections import TrackSettings
from heptrkx.tracking.event import Event

log = logging.getLogger(__name__)


class Particles(NamedTuple):
    of_hit: np.ndarray  # [N] a row of the arrays below, or -1 for noise
    hits: np.ndarray  # [P] on the graph's layers, whether or not the graph kept them
    all_hits: np.ndarray  # [P] in the whole detector
    pt: np.ndarray  # [P]; NaN where it is not known
    eta: np.ndarray  # [P]; likewise
    reconstructable: np.ndarray  # bool [P]
    weight: np.ndarray | None  # [N] each hit's share of the event's TrackML weight
    from_table: bool  # whether particles that left nothing in the graph are listed
    vr: np.ndarray | None = None  # [P] how far from the beam each was born, or NaN
    # By stage of construction, [P] the most hits of each that were still joined after it.
    joined_after: Mapping[str, np.ndarray] = MappingProxyType({})


def check_builder(dataset: Dataset, settings: TrackSettings, coordinates: Frame | None) -> None:
    if settings.builder == "chains" and not coordinates:
        raise InputError(
            f"{dataset.label}: tracks.builder=chains needs the hits' positions, to order them by. "
            "Say where they are with data.coordinates, or: --set tracks.builder=walk"
        )
    if settings.builder != "layers":
        return
    has_layers = dataset.has(paths.column("nodes", "layer"))
    if not (coordinates and has_layers.all()):
        raise InputError(
            f"{dataset.label}: tracks.builder=layers needs each hit's position and layer, which "
            f"{dataset.names[np.argmin(has_layers)]} lacks. Graphs that heptrkx builds from hits "
            "with layer ids have them. For these: --set tracks.builder=walk"
        )


def check_cuts(dataset: Dataset, settings: TrackSettings, coordinates: Frame | None) -> None:
    """Refuse settings that these graphs cannot serve, and say where tracks go unmeasured."""
    check_builder(dataset, settings, coordinates)
    lacking = np.flatnonzero(~dataset.has(paths.PARTICLE_ID))
    if len(lacking):
        inexact = dataset.has(paths.column("nodes", "particle_id_float"))[lacking].any()
        log.log(
            logging.WARNING if inexact or len(lacking) < len(dataset) else logging.INFO,
            "%s: track metrics leave out %d of %d graphs, such as %s, which have %s",
            *(dataset.label, len(lacking), len(dataset), dataset.names[lacking[0]]),
            "particle ids as floats, in which different ones collide"
            if inexact
            else "no particle ids",
        )
    if settings.particle_min_pt:
        dataset.require_truth("pt", "tracks.particle_min_pt")
    if settings.particle_max_eta and not coordinates:
        dataset.require_truth("eta", "tracks.particle_max_eta")


def truth_problem(event: Event) -> str | None:
    """Why the event's particle ids cannot be measured against, if it has any and they cannot."""
    if (ids := event.column("particle_id")) is None:
        return None
    is_raw = event.particle_column("particle_id") is not None
    return problem_with(ids, event.ends[:, event.labels()], event.position, is_raw)


def particles_of(event: Event, settings: TrackSettings) -> Particles | None:
    """None where the hits have no sound particle ids."""
    if (by_hit := event.column("particle_id")) is None:
        return None
    listed = event.particle_column("particle_id")
    ids = np.unique(by_hit[by_hit != NOISE])
    if listed is not None:
        ids = np.union1d(ids, listed.astype(ids.dtype))
    of_hit = rows_of(by_hit, ids)
    signal = of_hit >= 0

    def known(name: str, otherwise: np.ndarray) -> np.ndarray:
        values = otherwise.astype(float)
        if listed is not None and (column := event.particle_column(name)) is not None:
            values[rows_of(listed.astype(ids.dtype), ids)] = column
        elif name in ("pt", "eta") and (column := event.column(name)) is not None:
            values[of_hit[signal]] = column[signal]
        return values

    in_graph = np.bincount(of_hit[signal], minlength=len(ids))
    layers = known("hits", in_graph)
    pt = known("pt", np.full(len(ids), np.nan))
    eta = known("eta", _direction(event, of_hit, len(ids)))
    reconstructable = layers >= settings.particle_min_hits
    if settings.particle_min_pt:
        reconstructable &= pt >= settings.particle_min_pt
    if settings.particle_max_eta:
        reconstructable &= np.abs(eta) <= settings.particle_max_eta
    if (weight := event.column("weight")) is not None:
        total = known("weight", np.bincount(of_hit[signal], weight[signal], len(ids))).sum()
        weight = weight / total if total > 0 else None
    # Overlapping sensors give several hits on a layer.
    hits = np.maximum(known("layer_hits", layers), in_graph)
    all_hits = np.maximum(known("all_hits", hits), hits)
    particles = Particles(
        of_hit, hits, all_hits, pt, eta, reconstructable, weight, listed is not None
    )
    stages = [x for x in STAGES if event.particle_column(f"after_{x}") is not None]
    return particles._replace(
        vr=known("vr", np.full(len(ids), np.nan)),
        joined_after={stage: known(f"after_{stage}", 0 * hits) for stage in stages},
    )


def _direction(event: Event, of_hit: np.ndarray, count: int) -> np.ndarray:
    """[P] eta of the line from each particle's innermost hit to its outermost."""
    eta = np.full(count, np.nan)
    if event.position is not None:
        r, _, z = event.position
        rows = np.flatnonzero(of_hit >= 0)
        rows = rows[np.lexsort((event.ranks()[rows], of_hit[rows]))]
        seen, starts, counts = np.unique(of_hit[rows], return_index=True, return_counts=True)
        inner, outer = rows[starts], rows[starts + counts - 1]
        inner, outer = np.where(r[outer] >= r[inner], [inner, outer], [outer, inner])
        apart = r[outer] > r[inner]  # otherwise the line starts at the origin
        eta[seen] = pseudorapidity(r[outer] - r[inner] * apart, z[outer] - z[inner] * apart)
    return eta
