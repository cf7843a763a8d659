"""A batch as a built-in model is given it, and logits for only some of its rows."""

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


class TargetLogits(list[tf.Tensor]):
    """A model's one output, which is zero but for `values` in `rows`.

    A sample has hundreds of nodes for each seed. Where only `values` is read, TensorFlow never
    makes the rest.
    """

    values: tf.Tensor
    rows: tf.Tensor

    @classmethod
    def of(cls, values: tf.Tensor, rows: tf.Tensor, count: tf.Tensor) -> "TargetLogits":
        logits = cls([tf.math.unsorted_segment_sum(values, rows, count)])
        logits.values, logits.rows = values, rows
        return logits
