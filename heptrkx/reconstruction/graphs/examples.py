"""The examples of the small models: graphs without edges, whose nodes are triplets or pairs."""

import zlib
from collections.abc import Callable, Iterator

import numpy as np

from heptrkx.event.graph import EventGraph
from heptrkx.event.truth import Truth
from heptrkx.reconstruction.graphs.triplet_search import TripletSearch

_MOST = np.array([80_000, 40_000])  # fake and true triplets of an event; their weights make up
_A_GRAPH, _FEWEST_GRAPHS = 4096, 4  # examples in a graph; graphs of an event
_NO_EDGES = np.zeros(0, int)

Features = Callable[[np.ndarray], np.ndarray]  # from [T, 2 or 3] hits to [T, F]


def generator_for(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def triplet_examples(
    name: str, search: TripletSearch, truth: Truth, features_of: Features
) -> Iterator[EventGraph]:
    """`truth` is that of the rows of the search's hit table."""
    particle = truth.particle_rows
    counts = search.sampled(particle, (0, 0))[1]
    shares = np.minimum(1, _MOST / np.maximum(counts, 1))
    triplets = search.sampled(particle, shares.tolist())[0]
    return example_graphs(name, triplets, truth, features_of, 1 / shares)


def example_graphs(
    name: str, hits: np.ndarray, truth: Truth, features_of: Features, weights: np.ndarray
) -> Iterator[EventGraph]:
    """Shuffle [T, 2 or 3] hits into graphs. `weights` are those of a fake example and a true."""
    hits = generator_for(name).permutation(hits)
    parts = np.array_split(hits, max(_FEWEST_GRAPHS, round(len(hits) / _A_GRAPH)))
    for number, part in enumerate(parts):
        label, first = truth.are_together(part.T).astype(int), truth.particle_rows[part]
        # A sample is drawn by each hit's first particle alone.
        drawn_as = (first == first[:, :1]).all(axis=1) * label
        columns, own = {"label": label, "weight": weights[drawn_as]}, f"{name}_g{number:03d}"
        yield EventGraph(features_of(part), _NO_EDGES, _NO_EDGES, name=own, node_columns=columns)
