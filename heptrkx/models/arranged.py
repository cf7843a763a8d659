"""Running a model on the graph in the order that its engine likes, unseen from outside."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from heptrkx.engines.block import Engine, Permutation, Tensors
from heptrkx.event.graph import Signature
from heptrkx.models.graph_tensors import GraphTensors


def run_arranged(
    model: Callable[[GraphTensors], Tensors],
    graph: GraphTensors,
    signature: Signature,
    engine: Engine,
) -> Tensors:
    """The model's logits, in the order given. `signature` is that of the model's own input."""
    angles = [graph.nodes[:, signature.coordinates.columns[1]]] if signature.coordinates else []
    n_node = tf.shape(graph.nodes)[:1] if graph.n_node is None else graph.n_node
    if (order := engine.arrange(graph.links, angles, n_node)) is None:
        return model(graph)
    graph = graph._replace(nodes=tf.gather(graph.nodes, order.nodes.rows), links=order.links)
    if signature.edge_features:
        graph = graph._replace(edge_features=tf.gather(graph.edge_features, order.edges.rows))
    if graph.dropout.rate and graph.dropout.keys is not None:
        keys = tf.gather(graph.dropout.keys, order.nodes.rows)
        graph = graph._replace(dropout=graph.dropout._replace(keys=keys))
    targets = order.nodes if signature.node_outputs else order.edges
    return [_put_back(logits, targets) for logits in model(graph)]


def _put_back(values: tf.Tensor, order: Permutation) -> tf.Tensor:
    """A gather whose gradient is a gather too, where TensorFlow would take a slower sum."""

    @tf.custom_gradient
    def gathered(values: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        return tf.gather(values, order.places), lambda upstream: tf.gather(upstream, order.rows)

    return gathered(values)
