"""From the triplets that the filters kept to edges, by native/graphs/edges.h."""

from collections.abc import Sequence

import numpy as np

from heptrkx.system import native

_FEWEST_PASSES = 2  # that the features have a column for
_OF_THE_BEST = ("curvature", "impact parameter", "kink")


def edge_feature_names(passes: int) -> list[str]:
    of_side = [f"the best logit in pass {at + 1}" for at in range(max(passes, _FEWEST_PASSES))]
    of_side += ["the summed scores", *(f"the {name} of the best" for name in _OF_THE_BEST)]
    return [
        *(f"of the triplets that {way} with it, {x}" for way in ("start", "end") for x in of_side),
        *(f"how far the two best differ in {name}" for name in _OF_THE_BEST[:2]),
    ]


def sure_hits(triplets: np.ndarray, n_hits: int) -> np.ndarray:
    """Mark the hits of two sure triplets that follow each other, and so make a track of four."""
    is_sure = np.zeros(n_hits, bool)
    if native.call("mark_sure_hits", triplets, len(triplets), n_hits, is_sure):
        raise MemoryError
    return is_sure


def edges_of(
    passes: Sequence[np.ndarray], n_hits: int, cut: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return [2, E] inner and outer hits, sorted by the outer, and the edges' [E, F] features.

    Each pass has an array of `heptrkx_triplet`, whose logits are above `cut`.
    """
    triplets = np.concatenate([each.view(np.uint8) for each in passes]).view(passes[0].dtype)
    triplets["pass"] = np.repeat(np.arange(len(passes)), list(map(len, passes)))
    ends = np.empty((2 * len(triplets), 2), np.int32)  # only the rows that are written take memory
    features = np.empty((len(ends), len(edge_feature_names(len(passes)))), np.float32)
    given = triplets, len(triplets), max(len(passes), _FEWEST_PASSES), n_hits, cut
    if (count := native.call("make_edges", *given, ends, features)) < 0:
        raise MemoryError
    return ends[:count].T, features[:count]


def best_margins(features: np.ndarray) -> np.ndarray:
    """Sum the first pass's best logit on each side of an edge, by which edges can be ranked."""
    return features[:, 0] + features[:, features.shape[1] // 2 - 1]
