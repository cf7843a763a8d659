"""From scored edges to track candidates. Every builder keeps some edges, and joins what they touch.

components: all edges above the cut.
junctions: only those that are their inner hit's one way out and their outer hit's one way in.
walk: from the best edge down, each that leaves every hit with at most one way in and one way out.
layers: from the best edge down, each that leaves a track with one crossing of each layer.
chains: likewise, each that leaves a track with an edge from each of its crossings to the next.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csgraph, csr_array

from heptrkx.data.indexing import order_by
from heptrkx.settings.sections import TrackSettings
from heptrkx.tracking import chain_builder, layer_builder
from heptrkx.tracking.sensors import Sensors

NO_TRACK = -1
_MERGERS = {"layers": layer_builder.merged_groups, "chains": chain_builder.chained_groups}


def build_tracks(
    n_hits: int,
    ends: np.ndarray,
    scores: np.ndarray,
    settings: TrackSettings,
    sensors: Sensors | None = None,
) -> np.ndarray:
    """[N] track ids from 0, given the edges above the cut as [2, E] inner and outer hits."""
    if merge := _MERGERS.get(settings.builder):
        assert sensors, "check_builder refuses graphs without positions"
        best_first = ends[:, order_by(-scores, *ends[::-1])]
        groups, counted = merge(best_first, sensors, settings.overlap)
        sizes = np.bincount(groups, counted)
    else:
        inner, outer = _BUILDERS[settings.builder](ends, scores)
        links = csr_array((np.ones(len(inner), bool), (inner, outer)), shape=(n_hits, n_hits))
        groups = csgraph.connected_components(links, directed=False)[1]
        sizes = np.bincount(groups)
    large = sizes >= settings.min_hits
    return np.where(large, np.cumsum(large) - 1, NO_TRACK)[groups]


def prepare_builder(settings: TrackSettings) -> None:
    """Compile it now, if it is one of those in C++."""
    if module := {"layers": layer_builder, "chains": chain_builder}.get(settings.builder):
        module.library()


def _without_junctions(ends: np.ndarray, scores: np.ndarray) -> np.ndarray:
    ends = _best_first(ends, scores)
    return ends[:, np.all([np.bincount(end)[end] == 1 for end in ends], axis=0)]


def _walk(ends: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Takes all edges that are the best at both their ends at once, and goes again on the rest."""
    left = _best_first(ends, scores)
    taken = [left[:, :0]]
    while left.size:
        ways_out, ways_in = (np.unique(end, return_index=True)[1] for end in left)
        best = np.intersect1d(ways_out, ways_in)
        taken.append(left[:, best])
        left = left[:, ~np.any([np.isin(end, end[best]) for end in left], axis=0)]
    return np.hstack(taken)


def _best_first(ends: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """By falling score, without loops, and with an edge that is listed twice only once."""
    ends = ends[:, order_by(-scores, *ends[::-1])]
    low, high = np.sort(ends, axis=0).astype(np.int64)
    first = np.sort(np.unique(low << 32 | high, return_index=True)[1])
    return ends[:, first[low[first] != high[first]]]


_BUILDERS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "components": lambda ends, _: ends,
    "junctions": _without_junctions,
    "walk": _walk,
}
