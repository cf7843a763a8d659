"""GCN, GraphSAGE and GAT: layers that keep state on nodes alone, under a head for either task."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from heptrkx.engines.block import BlockOptions, Engine, Links, Operands, Weights, at_ends
from heptrkx.graph import Signature
from heptrkx.models import messages
from heptrkx.models.features import derive, derived_widths
from heptrkx.models.graph_tensors import GraphTensors
from heptrkx.models.messages import Hop
from heptrkx.models.weights import Arrays, matrix, perceptron
from heptrkx.settings.sections import ModelSettings

_MASKED = -1e30  # an attention score whose exponential is 0


class Convolution:
    def __init__(self, settings: ModelSettings, signature: Signature) -> None:
        assert settings.hidden is not None and settings.steps is not None
        self._width, self._hops, self._signature = settings.hidden, settings.steps, signature
        self._heads = settings.heads or 1

    def initial_weights(self, rng: np.random.Generator) -> Arrays:
        w, (node_inputs, edge_inputs) = self._width, derived_widths(self._signature)
        arrays: Arrays = {}
        for index in range(self._hops):
            layer = self._layer_weights(rng, w if index else node_inputs)
            layer["b"] = np.zeros(w, np.float32)
            arrays |= {f"layer{index}/{name}": array for name, array in layer.items()}
        if outputs := self._signature.node_outputs:
            bias = np.zeros(outputs, np.float32)
            return arrays | {"classify/w": matrix(rng, (w, outputs), w), "classify/b": bias}
        return arrays | perceptron(rng, "score", (edge_inputs, w, 1), receiver=w, sender=w)

    def __call__(
        self, weights: Weights, graph: GraphTensors, engine: Engine
    ) -> Sequence[tf.Tensor]:
        nodes, edges = derive(graph, self._signature, engine)
        links, wanted = graph.links, None
        hops = [messages.whole_hop(graph)] * self._hops
        degrees = (
            graph.neighbours.degrees[:, None] if graph.neighbours else hops[0].message_counts()
        )
        if graph.neighbours and links.real is None:  # shapes may vary, so skip what is not wanted
            needed = graph.neighbours.target_mask
            wanted = messages.rows_where(needed)
            if not self._signature.node_outputs:
                ends = [tf.gather(end, wanted) for end in links.ends]
                needed = messages.among(tf.concat(ends, 0), links.n_nodes)
                receivers, senders = (tf.gather(messages.places(needed), end) for end in ends)
                links, edges = Links((receivers, senders), -1), tf.gather(edges, wanted)
            hops = messages.trimmed_hops(graph, needed, self._hops)
        for index, hop in enumerate(hops):
            nodes = self._hop(weights, index, nodes, hop, hop.of_inputs(degrees), graph, engine)

        if self._signature.node_outputs:
            logits = engine.project(nodes, [weights["classify/w"]])[0] + weights["classify/b"]
        else:
            gathered = at_ends(engine, weights, "score", nodes)
            given = [edges] if edges.shape[1] else []
            score = Operands.of(weights, "score", given, gathered=gathered)
            logits = tf.squeeze(engine.run(BlockOptions("silu", "linear"), score, links).out, 1)
        if wanted is None or graph.neighbours is None:
            return [logits]
        return [tf.math.unsorted_segment_sum(logits, wanted, tf.size(graph.neighbours.target_mask))]

    def _hop(
        self,
        weights: Weights,
        index: int,
        nodes: tf.Tensor,
        hop: Hop,
        degrees: tf.Tensor,
        graph: GraphTensors,
        engine: Engine,
    ) -> tf.Tensor:
        prefix = f"layer{index}/"
        own = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}

        def run(nodes: tf.Tensor, *values: tf.Tensor) -> tf.Tensor:
            layer = dict(zip(own, values, strict=True))
            if index and graph.dropout.rate:
                nodes = graph.dropout._replace(keys=hop.of_inputs(graph.dropout.keys))(nodes, index)
            return tf.nn.relu(self._layer(layer, nodes, hop, degrees, engine) + layer["b"])

        return (tf.recompute_grad(run) if engine.recompute else run)(nodes, *own.values())

    def _layer_weights(self, rng: np.random.Generator, inputs: int) -> Arrays:
        return {"w": matrix(rng, (inputs, self._width), inputs)}

    def _layer(
        self, weights: Weights, nodes: tf.Tensor, hop: Hop, degrees: tf.Tensor, engine: Engine
    ) -> tf.Tensor:
        raise NotImplementedError


class Gcn(Convolution):
    """Kipf and Welling, ICLR 2017. A sampled sum is scaled up to the node's whole degree."""

    def _layer(
        self, weights: Weights, nodes: tf.Tensor, hop: Hop, degrees: tf.Tensor, engine: Engine
    ) -> tf.Tensor:
        norm = tf.math.rsqrt(degrees + 1)
        scale = hop.of_outputs(degrees) / tf.maximum(hop.message_counts(), 1.0)
        received = hop.spread(nodes, tf.gather(norm, hop.source)) * scale
        own_norm = hop.of_outputs(norm)
        mixed = (received + hop.of_outputs(nodes) * own_norm) * own_norm
        return engine.project(mixed, [weights["w"]])[0]


class Sage(Convolution):
    """Hamilton, Ying and Leskovec, NeurIPS 2017, with the mean as its aggregator."""

    def _layer_weights(self, rng: np.random.Generator, inputs: int) -> Arrays:
        return {name: matrix(rng, (inputs, self._width), 2 * inputs) for name in ("w", "own")}

    def _layer(
        self, weights: Weights, nodes: tf.Tensor, hop: Hop, degrees: tf.Tensor, engine: Engine
    ) -> tf.Tensor:
        ones = tf.ones_like(hop.to, tf.float32)[:, None]
        mean = hop.spread(nodes, ones) / tf.maximum(hop.message_counts(), 1.0)
        own = engine.project(hop.of_outputs(nodes), [weights["own"]])[0]
        return own + engine.project(mean, [weights["w"]])[0]


class Gat(Convolution):
    """Veličković et al., ICLR 2018. A node attends to itself too, and heads share the width."""

    def _layer_weights(self, rng: np.random.Generator, inputs: int) -> Arrays:
        each = self._width // self._heads
        attention = {name: matrix(rng, (self._heads, each), each) for name in ("to", "source")}
        return super()._layer_weights(rng, inputs) | attention

    def _layer(
        self, weights: Weights, nodes: tf.Tensor, hop: Hop, degrees: tf.Tensor, engine: Engine
    ) -> tf.Tensor:
        # Scores are linear in the nodes, so fold the attention vectors into the matrix.
        by_head = tf.reshape(weights["w"], [-1, self._heads, self._width // self._heads])
        folded = [tf.reduce_sum(by_head * weights[name], axis=2) for name in ("to", "source")]
        (as_target,) = engine.project(hop.of_outputs(nodes), folded[:1])  # [outputs, heads]
        (as_source,) = engine.project(nodes, folded[1:])
        own = tf.nn.leaky_relu(as_target + hop.of_outputs(as_source))
        scores = tf.gather(as_target, hop.to) + tf.gather(as_source, hop.source)
        scores = hop.masked(tf.nn.leaky_relu(scores), _MASKED)
        top = tf.math.unsorted_segment_max(scores, hop.to, hop.count)
        top = tf.stop_gradient(tf.maximum(top, own))
        own, scores = tf.exp(own - top), tf.exp(scores - tf.gather(top, hop.to))
        total = own + hop.total(scores)
        heads = zip(
            engine.project(nodes, tf.unstack(by_head, axis=1)),
            *(tf.split(each, self._heads, axis=1) for each in (scores, own, total)),
            strict=True,
        )
        return tf.concat(
            [
                (hop.spread(values, theirs) + hop.of_outputs(values) * mine) / whole
                for values, theirs, mine, whole in heads
            ],
            axis=1,
        )
