"""What a built-in model does first, so that how a file wrote a graph does not change its scores.

Positions become r / 1000 mm, phi / pi and z / 1000 mm, and each edge is turned to point outwards.
All of it is inside the model, so an export does it too.
"""

import tensorflow as tf

from heptrkx.engines.block import Engine, Tensors
from heptrkx.event.graph import Signature
from heptrkx.models.graph_tensors import GraphTensors
from heptrkx.models.positions import (
    in_standard_units,
    ordering_keys,
    signs_when_turned,
    standard_signature,
)
from heptrkx.programs.formulas import is_greater, sign


def canonical(graph: GraphTensors, signature: Signature, engine: Engine) -> GraphTensors:
    standard = standard_signature(signature)
    if standard != signature:
        columns = in_standard_units(engine.columns(graph.nodes), signature)
        graph = graph._replace(nodes=tf.stack(columns, axis=1))
    return _turned_outwards(graph, standard, engine) if signature.turns_edges else graph


def _compare(receiver: Tensors, sender: Tensors) -> Tensors:
    """1 where the sender comes later, -1 where the receiver does, or 0. The first key leads."""
    order = 0.0
    for second, first in zip(receiver[::-1], sender[::-1], strict=True):
        order = sign(2 * (is_greater(first, second) - is_greater(second, first)) + order)
    return [order]


def _turned_outwards(graph: GraphTensors, signature: Signature, engine: Engine) -> GraphTensors:
    receivers, senders = graph.links.ends
    read = {*signature.ordering_columns}  # a huge graph's nodes may have hundreds of others
    columns = [graph.nodes[:, at] if at in read else None for at in range(max(read) + 1)]
    order = engine.on_edges(_compare, ordering_keys(columns, signature), graph.links)
    order = tf.reshape(order, [-1])
    # Only two hits with the same features are left to their numbers. Comparisons and tf.where would
    # be far slower than this arithmetic.
    apart = senders - receivers
    turns = tf.maximum(tf.sign(2 * tf.cast(order, apart.dtype) + tf.sign(apart)), 0)
    swap, inward = turns * apart, turns > 0
    graph = graph._replace(links=graph.links._replace(ends=(receivers + swap, senders - swap)))
    if signature.odd_edge_features:
        features, signs = graph.edge_features, signs_when_turned(signature)
        graph = graph._replace(edge_features=tf.where(inward[:, None], features * signs, features))
    if graph.neighbours:
        mask = graph.neighbours.message_mask
        turned = tf.where(inward[:, None], tf.reverse(mask, [1]), mask)
        graph = graph._replace(neighbours=graph.neighbours._replace(message_mask=turned))
    return graph
