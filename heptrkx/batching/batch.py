"""Events as the arrays that one call of the model takes: joined, and padded if need be."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from heptrkx.batching.ladder import Shape
from heptrkx.graph import EventGraph


class Part(NamedTuple):
    """An event, or a piece of one, with what the loss needs."""

    graph: EventGraph
    labels: np.ndarray  # [E]
    weights: np.ndarray  # [E]; 0 on a halo
    node_keys: np.ndarray  # uint32 [N], for dropout


class Layout(NamedTuple):
    """The sizes that are the same for every batch of a run."""

    node_features: int
    edge_features: int  # 0 leaves out any that the events have
    graphs: int  # most parts in a batch


class Batch(NamedTuple):
    """Arrays, or tensors. Padding is one more graph at the end, as in graph_nets."""

    nodes: Any  # float32 [N, F]
    edge_features: Any  # float32 [E, Fe]
    senders: Any  # int32 [E]
    receivers: Any  # int32 [E]
    labels: Any  # float32 [E]
    weights: Any  # float32 [E]; 0 on padding
    node_keys: Any  # uint32 [N]
    n_node: Any  # int32 [graphs + 1]
    n_edge: Any  # int32 [graphs + 1]


def assemble(parts: Sequence[Part], layout: Layout, shape: Shape | None) -> Batch:
    """Join `parts`, of which there may be none, and pad them to `shape` if one is given."""
    counts = np.zeros((2, layout.graphs + 1), np.int32)
    for at, part in enumerate(parts):
        counts[:, at] = part.graph.n_nodes, part.graph.n_edges
    real_nodes, real_edges = counts.sum(axis=1)
    n_nodes, n_edges = shape or (real_nodes, real_edges)
    counts[:, -1] = n_nodes - real_nodes, n_edges - real_edges
    batch = Batch(
        nodes=np.zeros((n_nodes, layout.node_features), np.float32),
        edge_features=np.zeros((n_edges, layout.edge_features), np.float32),
        senders=np.empty(n_edges, np.int32),
        receivers=np.empty(n_edges, np.int32),
        labels=np.zeros(n_edges, np.float32),
        weights=np.zeros(n_edges, np.float32),
        node_keys=np.zeros(n_nodes, np.uint32),
        n_node=counts[0],
        n_edge=counts[1],
    )
    nodes = edges = slice(0, 0)
    for graph, labels, weights, node_keys in parts:
        nodes = slice(nodes.stop, nodes.stop + graph.n_nodes)
        edges = slice(edges.stop, edges.stop + graph.n_edges)
        batch.nodes[nodes], batch.node_keys[nodes] = graph.nodes, node_keys
        batch.senders[edges] = graph.senders + nodes.start
        batch.receivers[edges] = graph.receivers + nodes.start
        batch.labels[edges], batch.weights[edges] = labels, weights
        if layout.edge_features:
            batch.edge_features[edges] = graph.edge_features
    if n_edges > real_edges:
        # Loops, spread over the spare nodes, so that no sum in a user's module grows huge.
        loops = real_nodes + np.arange(n_edges - real_edges) % (n_nodes - real_nodes)
        batch.senders[real_edges:] = batch.receivers[real_edges:] = loops
    return batch
