"""A batch as a built-in model is given it."""

from typing import NamedTuple

import tensorflow as tf

from heptrkx.engines.block import Links
from heptrkx.models.dropout import Dropout


class Neighbours(NamedTuple):
    """The fields of a Batch that only a model with `node_messages` reads."""

    message_mask: tf.Tensor
    degrees: tf.Tensor
    target_mask: tf.Tensor


class GraphTensors(NamedTuple):
    nodes: tf.Tensor  # [N, F], as the files hold them
    edge_features: tf.Tensor  # [E, Fe], where Fe may be 0
    links: Links
    dropout: Dropout = Dropout()
    invert: bool = False  # rebuild a reversible model's states in the backward pass
    neighbours: Neighbours | None = None  # None for one whole graph
    n_node: tf.Tensor | None = None  # int32, of each graph in the batch; None for one graph
