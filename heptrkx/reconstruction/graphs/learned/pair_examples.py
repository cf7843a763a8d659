"""The pairs that the embedding is trained on: true segments, and fakes from near and far."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from heptrkx.event.detector import Detector
from heptrkx.event.graph import EventGraph
from heptrkx.event.truth import Truth
from heptrkx.reconstruction.graphs.examples import example_graphs, generator_for
from heptrkx.reconstruction.graphs.learned.embedding import Pairs, circle_of, pair_features
from heptrkx.reconstruction.graphs.learned.search import local_of, shifted
from heptrkx.reconstruction.hit_table import HitTable

_MOST_TRUE, _REPEATS = 30_000, 12  # of an event: a segment comes up to so many times
_FAKES_A_TRUE = 3
_NEAREST = 24


def pair_examples(
    name: str,
    table: HitTable,
    detector: Detector,
    truth: Truth,
    segments: np.ndarray,
    found: Pairs | None,
) -> Iterator[EventGraph]:
    """Draw an event's examples. The hard fakes come from what an earlier embedding `found`."""
    rng = generator_for(name)
    true = rng.permutation(np.tile(segments, _REPEATS), axis=1)[:, :_MOST_TRUE]
    count = _FAKES_A_TRUE * true.shape[1]
    fakes = np.zeros((2, 0), int)
    if found is not None and count and len(found.rank):
        chances = 1 / (found.rank + 4.0)
        fakes = rng.choice(found.ends, 2 * count // 3, p=chances / chances.sum(), axis=1)
    if count:
        chosen = rng.choice(segments, count - fakes.shape[1], axis=1)
        fakes = np.hstack([fakes, _with_wrong_ends(chosen, local_of(table), rng)])
    fakes = fakes[:, ~truth.are_together(fakes)]
    return example_graphs(
        name,
        np.hstack([true, fakes]).T,
        truth,
        lambda pairs: pair_features(shifted(table, detector, rng), detector, pairs),
        np.array([1.0, _FAKES_A_TRUE]),
    )


def _with_wrong_ends(
    segments: np.ndarray, local: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Replace each segment's later hit by one that is near in space, or in angle, or by any."""
    count, (earlier, later) = len(local), segments
    way, most = rng.integers(5, size=len(later)), min(_NEAREST, count)
    distinct, which = np.unique(segments, return_inverse=True)
    nearest = KDTree(local).query(local[distinct], range(1, most + 1))[1]
    in_space = nearest[which.reshape(2, -1), rng.integers(most, size=len(later))]
    around = np.argsort(np.arctan2(*circle_of(local).T), kind="stable")
    by = np.exp(rng.uniform(0, np.log(count / 8 + 1), len(later))).astype(int)
    turned = around[(np.argsort(around)[later] + by * rng.choice([-1, 1], len(later))) % count]
    options = [*in_space, turned, turned, rng.integers(count, size=len(later))]
    return np.stack([earlier, np.choose(way, options)])
