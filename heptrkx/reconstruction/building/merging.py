"""The builder that merges hits along the best edges, and allows for modules that overlap.

It has three rules for what a track may hold:

layers: two hits may be on one layer only if they are on different modules, and within
    `tracks.overlap` across the beam. Along it they may be that far apart times |z| / r if that is
    more, since a shallow track travels far between two modules of a barrel.
claims: two tracks are joined only by the rule of layers, but a lone hit may join any track. So a
    particle that curls can cross a layer twice.
chains: taken in order, the hits fall into crossings, whose hits are each close behind the last and
    on different modules. Every crossing must have an edge to the next. So an edge may pass over a
    hit without losing it, and tracks that run side by side stay apart. This needs no layers.
"""

import numpy as np

from heptrkx.data.indexing import chained
from heptrkx.event.geometry import cartesian
from heptrkx.event.graph import EventGraph
from heptrkx.event.tracks import Tracks
from heptrkx.reconstruction.node_order import NodeOrder
from heptrkx.settings.sections import TrackSettings
from heptrkx.system import native

RULES = ("layers", "chains", "claims")


def merge_along_edges(
    ends: np.ndarray, graph: EventGraph, order: NodeOrder, settings: TrackSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Return each hit's group, and whether it counts. A copy of a hit only follows the original.

    `ends` is [2, E] with the best edge first. Hits are numbered by their place in the `order`.
    """
    assert order.position is not None
    by_layers, unknown = settings.builder != "chains", np.zeros(graph.n_nodes, int)
    layer = graph.node_columns.get("layer", unknown)[order.nodes]
    module = graph.node_columns.get("module_id", unknown)[order.nodes]
    is_original = np.ones(graph.n_nodes, bool)
    is_original[1:] = np.diff(order.position).any(axis=0) | (by_layers & (np.diff(layer) != 0))
    place, hits = np.cumsum(is_original) - 1, np.empty(graph.n_nodes, native.struct("track_hit"))
    hits["x"], hits["y"], hits["z"] = cartesian(order.position).T
    hits["depth"], hits["layer"] = order.depth, layer
    # One id for every hit says nothing of the modules, so then any two may overlap.
    # Claims come from tracks that may run side by side, so there two at one z may not.
    apart = np.round(hits["z"] * 100) if settings.builder == "claims" else place
    hits["module"] = module if (module != module[:1]).any() else apart
    hits = hits if is_original.all() else hits[is_original]
    earlier, later = np.ascontiguousarray(place[ends])
    group, overlap = np.empty(len(hits), np.int64), max(settings.overlap, order.short_step)
    edges, rule = (earlier, later, len(later)), native.names("rule").index(settings.builder)
    native.call("merge_tracks", hits, len(hits), *edges, rule, overlap, group)
    return group[place], is_original


def share_hits(
    ends: np.ndarray, graph: EventGraph, order: NodeOrder, settings: TrackSettings
) -> Tracks:
    """Make a track of each sender and its receivers. The arguments are as above."""
    assert order.position is not None
    layer, members = (
        graph.node_columns["layer"][order.nodes],
        np.empty((2 * ends.shape[1], 2), np.int64),
    )
    anchors, claimed = np.ascontiguousarray(ends, np.int64)
    given = layer.astype(np.int64), len(layer), anchors, claimed, len(claimed)
    if (count := native.call("share_hits", *given, members)) < 0:
        raise MemoryError
    track, hit = members[:count].T
    is_kept = np.bincount(track)[track] >= settings.min_hits
    is_copy = np.append(False, ~np.diff(order.position).any(axis=0))[: len(layer)]
    place = np.cumsum(~is_copy) - 1
    track, _, hit = chained(
        np.stack([track, place[hit]])[:, is_kept], np.stack([place, np.arange(len(place))])
    )
    return Tracks(len(layer), hit, np.append(np.flatnonzero(np.diff(track, prepend=-1)), len(hit)))
