"""Events as the arrays that one call of the model takes: joined, and padded if need be."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from heptrkx.graph import EventGraph, Inputs
from heptrkx.planning.ladder import Shape
from heptrkx.settings.sections import ModelSettings


class Part(NamedTuple):
    """An event, piece or sample, with what the loss needs. T counts its edges or its nodes."""

    graph: EventGraph
    labels: np.ndarray  # [T]
    weights: np.ndarray  # [T]; 0 on context
    node_keys: np.ndarray  # uint32 [N], for dropout
    # As in an Item, where the graph is not a whole event:
    owned: np.ndarray | None = None
    degrees: np.ndarray | None = None
    drawn_by: np.ndarray | None = None


class Layout(NamedTuple):
    """The sizes that are the same for every batch of a run."""

    node_features: int
    edge_features: int  # 0 leaves out any that the events have
    graphs: int  # most parts in a batch
    of_nodes: bool = False  # whether the targets are nodes
    convolves: bool = False

    @classmethod
    def of(cls, inputs: Inputs, model: ModelSettings, graphs: int) -> "Layout":
        return cls(*inputs[:2], graphs, bool(inputs.classes), model.convolves)


class Batch(NamedTuple):
    """Arrays, or tensors. Padding is one more graph at the end, as in graph_nets."""

    nodes: Any  # float32 [N, F]
    edge_features: Any  # float32 [E, Fe]
    senders: Any  # int32 [E]
    receivers: Any  # int32 [E]
    labels: Any  # float32 [T]
    weights: Any  # float32 [T]; 0 on padding
    node_keys: Any  # uint32 [N]
    n_node: Any  # int32 [graphs + 1]
    n_edge: Any  # int32 [graphs + 1]
    # Only a convolution reads these. For other models they have no rows.
    heard: Any  # bool [E, 2]: whether the receiver, and the sender, gets a message along the edge
    degrees: Any  # float32 [N], in the whole event
    wanted: Any  # bool [T]: whose logits are read


def assemble(parts: Sequence[Part], layout: Layout, shape: Shape | None) -> Batch:
    """Join `parts`, of which there may be none, and pad them to `shape` if one is given."""
    counts = np.zeros((2, layout.graphs + 1), np.int32)
    for at, part in enumerate(parts):
        counts[:, at] = part.graph.n_nodes, part.graph.n_edges
    real_nodes, real_edges = counts.sum(axis=1)
    n_nodes, n_edges = shape or (real_nodes, real_edges)
    counts[:, -1] = n_nodes - real_nodes, n_edges - real_edges
    n_targets = n_nodes if layout.of_nodes else n_edges
    batch = Batch(
        nodes=np.zeros((n_nodes, layout.node_features), np.float32),
        edge_features=np.zeros((n_edges, layout.edge_features), np.float32),
        senders=np.empty(n_edges, np.int32),
        receivers=np.empty(n_edges, np.int32),
        labels=np.zeros(n_targets, np.float32),
        weights=np.zeros(n_targets, np.float32),
        node_keys=np.zeros(n_nodes, np.uint32),
        n_node=counts[0],
        n_edge=counts[1],
        heard=np.zeros((n_edges * layout.convolves, 2), bool),
        degrees=np.zeros(n_nodes * layout.convolves, np.float32),
        wanted=np.zeros(n_targets * layout.convolves, bool),
    )
    nodes = edges = slice(0, 0)
    for graph, labels, weights, node_keys, owned, degrees, drawn_by in parts:
        nodes = slice(nodes.stop, nodes.stop + graph.n_nodes)
        edges = slice(edges.stop, edges.stop + graph.n_edges)
        batch.nodes[nodes], batch.node_keys[nodes] = graph.nodes, node_keys
        batch.senders[edges] = graph.senders + nodes.start
        batch.receivers[edges] = graph.receivers + nodes.start
        targets = nodes if layout.of_nodes else edges
        batch.labels[targets], batch.weights[targets] = labels, weights
        if layout.convolves:
            batch.heard[edges] = True if drawn_by is None else drawn_by.T
            batch.wanted[targets] = True if owned is None else owned
            if degrees is None:
                degrees = np.bincount(
                    np.append(graph.senders, graph.receivers), None, graph.n_nodes
                )
            batch.degrees[nodes] = degrees
        if layout.edge_features:
            batch.edge_features[edges] = graph.edge_features
    if n_edges > real_edges:
        # Loops, spread over the spare nodes, so that no sum in a user's module grows huge.
        loops = real_nodes + np.arange(n_edges - real_edges) % (n_nodes - real_nodes)
        batch.senders[real_edges:] = batch.receivers[real_edges:] = loops
    return batch
