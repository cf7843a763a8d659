import numpy as np
import pytest

from heptrkx import Coordinates, EventGraph, InputError

GOOD = {"nodes": np.ones((3, 2)), "senders": [0, 1], "receivers": [1, 2], "labels": [1.0, 0.0]}


def test_arrays_take_their_types():
    graph = EventGraph(**GOOD)
    assert [graph.nodes.dtype, graph.senders.dtype, graph.labels.dtype] == [
        np.float32,
        np.int32,
        bool,
    ]
    assert (graph.n_nodes, graph.n_edges) == (3, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"receivers": [1, 3]}, "receivers must be in range for 3 nodes, but row 1 holds 3"),
        ({"senders": [-1, 0]}, "senders must be in range"),
        ({"senders": [2**32, 0]}, "senders must be in range"),
        ({"senders": [0.5, 1]}, "whole numbers"),
        ({"receivers": [1]}, "1 rows where 2 are needed"),
        ({"nodes": [[0], [np.nan], [0]]}, "row 1 holds nan"),
        ({"nodes": [[0], [1e300], [0]]}, "finite in float32"),
        ({"nodes": [1, 2, 3]}, "2 dimension"),
        ({"labels": [0, 2]}, "labels must be 0 or 1"),
        ({"edge_features": np.ones((3, 2))}, "edge features have 3 rows"),
        ({"edge_columns": {"weight": [1, -1]}}, "edge weights must be finite and >= 0"),
        ({"node_columns": {"a/b": [1, 2, 3]}}, "column name"),
        ({"coordinates": Coordinates()}, "need more than its 2 node features"),
    ],
)
def test_a_bad_graph_says_what_is_wrong(change, message):
    with pytest.raises(InputError, match=message):
        EventGraph(**GOOD | change)


def test_a_subgraph_renumbers_its_nodes():
    graph = EventGraph(**GOOD, node_columns={"hit_id": [7, 8, 9]})
    part = graph.subgraph(np.array([2, 1]), np.array([1]))
    assert (part.senders.tolist(), part.receivers.tolist()) == ([1], [0])
    assert part.node_columns["hit_id"].tolist() == [9, 8]
