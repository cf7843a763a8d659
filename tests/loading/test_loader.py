import time

import numpy as np

from heptrkx.loading.batch import Layout, assemble
from heptrkx.loading.loader import prefetched
from heptrkx.loading.subgraph import Subgraph
from heptrkx.planning.ladder import Shape
from tests.support import random_graph


def test_a_pack_offsets_indices_and_padding_is_a_graph_of_its_own():
    graphs = [random_graph(4, 6), random_graph(3, 2, seed=1)]
    parts = [Subgraph(g, g.labels, np.full(g.n_edges, 2), np.zeros(g.n_nodes)) for g in graphs]
    batch = assemble(parts, Layout(3, 0, graphs=3), Shape(9, 12))
    assert (batch.n_node.tolist(), batch.n_edge.tolist()) == ([4, 3, 0, 2], [6, 2, 0, 4])
    np.testing.assert_array_equal(
        batch.nodes[batch.senders[6:8]], graphs[1].nodes[graphs[1].senders]
    )
    assert batch.weights.tolist() == [2] * 8 + [0] * 4
    assert batch.receivers[8:].min() >= 7


def test_prefetching_runs_exactly_one_item_ahead():
    made = []
    items = prefetched(made.append(number) or number for number in range(1, 6))
    assert next(items) == 1
    for _ in range(500):
        time.sleep(0.01)
        if len(made) > 1:
            break
    time.sleep(0.02)
    assert made == [1, 2]
    assert list(items) == [2, 3, 4, 5]
