"""Which messages each hop of a graph convolution passes, and their weighted sums.

An edge carries a message each way. In a sample it carries one only to the end that drew it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from heptrkx.models.graph_tensors import GraphTensors

_CHUNK = 8192  # messages whose rows are gathered at a time


class Hop(NamedTuple):
    """One layer's messages, from its input rows to its output rows."""

    to: tf.Tensor  # int32 [M] output rows
    source: tf.Tensor  # int32 [M] input rows
    count: Any  # of output rows
    mask: tf.Tensor | None = None  # bool [M]; None where all are passed
    own: tf.Tensor | None = None  # each output row's input row; None where they are the same
    nodes: tf.Tensor | None = None  # each input row's node; likewise

    def of_outputs(self, inputs: tf.Tensor) -> tf.Tensor:
        return inputs if self.own is None else tf.gather(inputs, self.own)

    def of_inputs(self, by_node: tf.Tensor) -> tf.Tensor:
        return by_node if self.nodes is None else tf.gather(by_node, self.nodes)

    def masked(self, values: tf.Tensor, otherwise: float) -> tf.Tensor:
        """[M, any], with `otherwise` for the messages that are masked out."""
        return values if self.mask is None else tf.where(self.mask[:, None], values, otherwise)

    def total(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(values, self.to, self.count)

    def message_counts(self) -> tf.Tensor:
        """[outputs, 1] how many messages each row receives."""
        return self.total(self.masked(tf.ones_like(self.to, tf.float32)[:, None], 0.0))

    def spread(self, values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """For each output row, the sum of its sources' `values` times `weights` [M, 1]."""
        if self.own is None:
            return self.total(tf.gather(values, self.source) * self.masked(weights, 0.0))
        return _sparse_product(self, values, weights)


def whole_hop(graph: GraphTensors) -> Hop:
    """Every node and message, in static shapes and in ops that every runtime has."""
    receivers, senders = graph.links.ends
    mask = graph.neighbours and tf.reshape(tf.transpose(graph.neighbours.message_mask), [-1])
    to, source = tf.concat([receivers, senders], 0), tf.concat([senders, receivers], 0)
    return Hop(to, source, graph.links.n_nodes, mask)


def trimmed_hops(graph: GraphTensors, needed: tf.Tensor, layers: int) -> list[Hop]:
    """Only what can reach the `needed` [N] nodes. In a sample most nodes feed one layer alone."""
    whole, hops = whole_hop(graph), []
    for layer in reversed(range(layers)):
        live = rows_where(whole.mask & tf.gather(needed, whole.to))
        to, source = tf.gather(whole.to, live), tf.gather(whole.source, live)
        outputs = rows_where(needed)
        hop = Hop(tf.gather(places(needed), to), source, tf.size(outputs), own=outputs)
        if layer:  # the first reads the nodes' features where they lie
            needed |= among(source, whole.count)
            place = places(needed)
            source, own = tf.gather(place, source), tf.gather(place, outputs)
            hop = hop._replace(source=source, own=own, nodes=rows_where(needed))
        hops.append(hop)
    return hops[::-1]


def rows_where(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(mask)[:, 0], tf.int32)


def places(mask: tf.Tensor) -> tf.Tensor:
    """Each marked row's place among the marked."""
    return tf.cumsum(tf.cast(mask, tf.int32), exclusive=True)


def among(rows: tf.Tensor, count: Any) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, count) > 0


def _sparse_product(hop: Hop, values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """As a sparse matrix times a dense one, so that no row of values exists for each message."""
    entries = tf.stack([hop.to, hop.source], axis=1)
    shape = tf.cast([hop.count, tf.shape(values)[0]], tf.int64)

    @tf.custom_gradient
    def product(values: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        def times(dense: tf.Tensor, back: bool) -> tf.Tensor:
            result = tf.raw_ops.SparseTensorDenseMatMul(
                a_indices=entries, a_values=weights[:, 0], a_shape=shape, b=dense, adjoint_a=back
            )
            return tf.ensure_shape(result, [None, values.shape[1]])

        def backward(d_out: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            d_out = tf.convert_to_tensor(d_out)

            def dots(chunk: tf.Tensor) -> tf.Tensor:
                pairs = tf.gather(d_out, chunk[:, 0]) * tf.gather(values, chunk[:, 1])
                return tf.reduce_sum(pairs, axis=1)

            count = tf.shape(entries)[0]
            chunks = tf.reshape(tf.pad(entries, [[0, -count % _CHUNK], [0, 0]]), [-1, _CHUNK, 2])
            found = tf.map_fn(dots, chunks, fn_output_signature=tf.float32, parallel_iterations=1)
            return times(d_out, True), tf.reshape(found, [-1, 1])[:count]

        return times(values, False), backward

    return product(values, weights)
