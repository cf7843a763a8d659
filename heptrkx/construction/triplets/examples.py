"""What a pass's filter is trained on: graphs without edges, whose nodes are its triplets."""

import zlib
from collections.abc import Iterator

import numpy as np

from heptrkx.construction.triplets import kernel
from heptrkx.construction.triplets.hits import sort_hits
from heptrkx.construction.triplets.method import TripletConstruction
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.errors import about
from heptrkx.graph import EventGraph

_MOST = np.array([80_000, 40_000])  # fake and true triplets of an event; their weights make up
_A_GRAPH, _FEWEST_GRAPHS = 4096, 4  # triplets in a graph; graphs of an event


def examples(construction: TripletConstruction, event: RawEvent) -> Iterator[EventGraph]:
    """For the first pass that has no filter yet."""
    with about(event.name):
        hits = sort_hits(event, construction.layers)
        *_, (search, _) = construction.passes(hits)
        particle = event.particle_rows()[hits.rows]
        counts = kernel.sampled(search, particle, (0, 0))[1]
        shares = np.minimum(1, _MOST / np.maximum(counts, 1))
        triplets = kernel.sampled(search, particle, shares.tolist())[0]
    triplets = np.random.default_rng(zlib.crc32(event.name.encode())).permutation(triplets)
    parts = np.array_split(triplets, max(_FEWEST_GRAPHS, round(len(triplets) / _A_GRAPH)))
    for number, part in enumerate(parts):
        owners = particle[part]
        label = ((owners == owners[:, :1]).all(axis=1) & (owners[:, 0] >= 0)).astype(int)
        yield EventGraph(
            kernel.features_of(hits, part),
            np.zeros(0, int),
            np.zeros(0, int),
            name=f"{event.name}_g{number:03d}",
            node_columns={"label": label, "weight": 1 / shares[label]},
        )
