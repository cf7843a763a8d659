"""What a built-in model does first, so that how a file wrote a graph does not change its scores.

Positions become r / 1000 mm, phi / pi and z / 1000 mm, and each edge is turned to point outwards.
All of it is inside the model, so an export does it too.
"""

import tensorflow as tf

from heptrkx.engines.block import Engine, Tensors
from heptrkx.event.graph import Cartesian, Coordinates, Signature
from heptrkx.models.features import in_geometry
from heptrkx.models.graph_tensors import GraphTensors

_STANDARD = Coordinates()


def standard_signature(signature: Signature) -> Signature:
    """What is left for the architecture to read."""
    if not (signature.standard_units and signature.coordinates):
        return signature
    return signature._replace(coordinates=Coordinates(*signature.coordinates.columns))


def canonical(graph: GraphTensors, signature: Signature, engine: Engine) -> GraphTensors:
    standard = standard_signature(signature)
    if standard != signature:
        graph = graph._replace(nodes=_in_standard_units(graph.nodes, signature))
    return _turned_outwards(graph, standard, engine) if signature.turns_edges else graph


def _in_standard_units(nodes: tf.Tensor, signature: Signature) -> tf.Tensor:
    frame, columns = signature.coordinates, tf.unstack(nodes, axis=1)
    assert frame is not None
    values, scales = [columns[at] for at in frame.columns], frame.scales
    if isinstance(frame, Cartesian):
        x, y, z = values
        values, scales = [tf.sqrt(x * x + y * y), tf.atan2(y, x), z], (frame.scale, 1, frame.scale)
    for at, value, own, wanted in zip(frame.columns, values, scales, _STANDARD.scales, strict=True):
        columns[at] = value / (wanted / own)
    return tf.stack(columns, axis=1)


def _compare(receiver: Tensors, sender: Tensors) -> Tensors:
    """1 where the sender comes later, -1 where the receiver does, or 0. The last key leads."""
    order = 0.0
    for second, first in zip(receiver, sender, strict=True):
        own = tf.cast(first > second, tf.float32) - tf.cast(second > first, tf.float32)
        order = tf.sign(2 * own + order)
    return [order]


def _turned_outwards(graph: GraphTensors, signature: Signature, engine: Engine) -> GraphTensors:
    """In a barrel the order of two hits comes from comparisons alone, so every engine finds the
    same. In a fitted geometry rounding can decide it for two hits at one depth."""
    receivers, senders = graph.links.ends
    keys = [graph.nodes[:, column] for column in reversed(signature.ordering_columns)]
    if signature.geometry and signature.coordinates:
        position = [graph.nodes[:, column] for column in signature.coordinates.columns]
        u, v, w = in_geometry(position, signature.coordinates, signature.geometry)
        depths = {"axis": w, "radius": u * u + v * v, "distance": u * u + v * v + w * w}
        keys.append(depths[signature.geometry.order])
    order = tf.reshape(engine.on_edges(_compare, keys, graph.links), [-1])
    # Only two hits with the same features are left to their numbers. Comparisons and tf.where would
    # be far slower than this arithmetic.
    apart = senders - receivers
    turns = tf.maximum(tf.sign(2 * tf.cast(order, apart.dtype) + tf.sign(apart)), 0)
    swap, inward = turns * apart, turns > 0
    graph = graph._replace(links=graph.links._replace(ends=(receivers + swap, senders - swap)))
    if odd := signature.odd_edge_features:
        signs = [-1.0 if at in odd else 1.0 for at in range(signature.edge_features)]
        features = graph.edge_features
        graph = graph._replace(edge_features=tf.where(inward[:, None], features * signs, features))
    if graph.neighbours:
        mask = graph.neighbours.message_mask
        turned = tf.where(inward[:, None], tf.reverse(mask, [1]), mask)
        graph = graph._replace(neighbours=graph.neighbours._replace(message_mask=turned))
    return graph
