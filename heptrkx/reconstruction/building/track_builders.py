"""The values of `tracks.builder`. Each keeps some of the edges above the cut, and joins their hits.

components: all of them.
junctions: only those that are their inner hit's one way out and their outer hit's one way in.
walk: from the best edge down, each that leaves every hit with at most one way in and one way out.
layers, chains, claims: from the best edge down, each that obeys that rule of merging.py.
shared: all of them, as the claims of their senders. A hit may so be on several tracks.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from heptrkx.data.indexing import components, order_by
from heptrkx.errors import InputError
from heptrkx.event.tracks import Tracks
from heptrkx.reconstruction.building.merging import RULES, merge_along_edges, share_hits
from heptrkx.reconstruction.findings import Findings
from heptrkx.settings.sections import TrackSettings


def build_tracks(findings: Findings, settings: TrackSettings) -> Findings:
    """Add the tracks of the scored graph, each with its hits in order, and free all other hits."""
    graph, order = findings.graph, findings.order
    above = findings.logits > logit(settings.score_cut)
    ends, scores = np.stack([graph.senders[above], graph.receivers[above]]), findings.logits[above]
    check_builder(settings, order.position is not None, findings.hits.has_layers, graph.name)
    rank = np.empty_like(order.nodes)
    rank[order.nodes] = np.arange(len(rank))
    if settings.builder == "shared":
        new = share_hits(rank[ends][:, order_by(-scores, *rank[ends])], graph, order, settings)
    else:
        one, other = rank[ends]
        ends = (
            np.stack([np.minimum(one, other), np.maximum(one, other)]) if order.is_known else ends
        )
        new = _apart(ends, scores, findings, settings)
    new = Tracks(len(findings.hits), findings.graph_hits[order.nodes[new.hits]], new.offsets)
    tracks, free = findings.tracks.joined(new), np.ones(len(findings.hits), bool)
    free[tracks.hits] = False
    return replace(findings, tracks=tracks, free=free)


def _apart(
    ends: np.ndarray, scores: np.ndarray, findings: Findings, settings: TrackSettings
) -> Tracks:
    """Make tracks that share no hit. Hits are numbered by their place in the findings' order."""
    if settings.builder in RULES:
        best_first = ends[:, order_by(-scores, *ends[::-1])]
        groups, is_counted = merge_along_edges(best_first, findings.graph, findings.order, settings)
    else:
        kept = _EDGE_CHOICES[settings.builder](ends, scores)
        groups, is_counted = components(kept, findings.graph.n_nodes), None
    is_track = np.bincount(groups, is_counted) >= settings.min_hits
    return Tracks.from_ids((np.cumsum(is_track) * is_track)[groups])


def check_builder(
    settings: TrackSettings, has_positions: bool, has_layers: bool, name: str
) -> None:
    """Refuse a builder that needs what the hits of the event or data called `name` lack."""
    by_layers = settings.builder != "chains"
    if settings.builder in (*RULES, "shared") and not (
        has_positions and (has_layers or not by_layers)
    ):
        raise InputError(
            f"{name}: tracks.builder={settings.builder} needs each hit's position"
            f"{' and layer' * by_layers}. data.coordinates says where positions are, and graphs "
            "that heptrkx builds keep the layers. To do without: --set tracks.builder=walk"
        )


def _without_junctions(ends: np.ndarray, scores: np.ndarray) -> np.ndarray:
    ends = _best_first(ends, scores)
    return ends[:, np.all([np.bincount(end)[end] == 1 for end in ends], axis=0)]


def _walk(ends: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Take all edges that are the best at both their ends, and repeat on those that still fit."""
    left = _best_first(ends, scores)
    taken = [left[:, :0]]
    while left.size:
        ways_out, ways_in = (np.unique(end, return_index=True)[1] for end in left)
        best = np.intersect1d(ways_out, ways_in)
        taken.append(left[:, best])
        left = left[:, ~np.any([np.isin(end, end[best]) for end in left], axis=0)]
    return np.hstack(taken)


def _best_first(ends: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Sort edges by falling score, and leave out loops and repeats."""
    ends = ends[:, order_by(-scores, *ends[::-1])]
    low, high = np.sort(ends, axis=0).astype(np.int64)
    first = np.sort(np.unique(low << 32 | high, return_index=True)[1])
    return ends[:, first[low[first] != high[first]]]


_EDGE_CHOICES = {
    "components": lambda ends, _: ends,
    "junctions": _without_junctions,
    "walk": _walk,
}
