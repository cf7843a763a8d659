"""The default model: an interaction network with unshared residual steps, or coupling steps."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from heptrkx.engines.block import Engine, Form, Operands, Weights, at_ends
from heptrkx.graph import Inputs
from heptrkx.models.architecture import GraphInput, layer_weights
from heptrkx.models.coupling import Coupling, Half
from heptrkx.models.features import derive, derived_widths
from heptrkx.models.reversible import run_couplings
from heptrkx.models.weights import Arrays, perceptron, stacked
from heptrkx.settings.sections import ModelSettings

_PLAIN = Form("silu", "norm")


class Interaction:
    def __init__(self, settings: ModelSettings, inputs: Inputs) -> None:
        assert settings.hidden is not None and settings.steps is not None
        self._width, self._steps, self._inputs = settings.hidden, settings.steps, inputs
        self._coupling = None
        if settings.reversible:
            self._coupling = Coupling(self._width // 2, self._width, settings.coupling == "affine")

    def initial_weights(self, rng: np.random.Generator) -> Arrays:
        w = self._width
        node_inputs, edge_inputs = derived_widths(self._inputs)
        ends = {"receiver": w, "sender": w}
        if self._coupling:
            steps = [self._coupling.initial_weights(rng) for _ in range(2 * self._steps)]
        else:
            steps = [
                perceptron(rng, "steps/edge", (w, w, w), norm=True, **ends)
                | perceptron(rng, "steps/node", (3 * w, w, w), norm=True)
                for _ in range(self._steps)
            ]
        # With geometry an edge starts from its own features; without, from its ends as well.
        encoder_ends = ends if self._inputs.coordinates is None else {}
        classes = self._inputs.classes
        return (
            perceptron(rng, "encode_node", (node_inputs, w, w), norm=True)
            | perceptron(rng, "encode_edge", (edge_inputs, w, w), norm=True, **encoder_ends)
            | stacked(steps)
            | perceptron(
                rng, "score", (w, w, classes or 1), norm=False, **({} if classes else ends)
            )
        )

    def __call__(self, weights: Weights, graph: GraphInput, engine: Engine) -> Sequence[tf.Tensor]:
        nodes, edges = self._encode(weights, graph, engine)
        if self._coupling:
            halves = list(map(Half, tf.split(nodes, 2, axis=1), tf.split(edges, 2, axis=1)))
            first, second = run_couplings(self._coupling, weights, halves, graph, engine)
            nodes = tf.concat([first.nodes, second.nodes], axis=1)
            state = [first.edges, second.edges]
        else:
            for index, step in enumerate(layer_weights(weights, "steps/")):
                nodes, edges = self._step(step, index, nodes, edges, graph, engine)
            state = [edges]
        if self._inputs.classes:
            classify = Operands.of(weights, "score", [nodes])
            return [engine.run(Form("silu", "linear"), classify, graph.links).out]
        gathered = at_ends(engine, weights, "score", nodes)
        score = Operands.of(weights, "score", state, gathered=gathered)
        return [tf.squeeze(engine.run(Form("silu", "linear"), score, graph.links).out, 1)]

    def _encode(
        self, weights: Weights, graph: GraphInput, engine: Engine
    ) -> tuple[tf.Tensor, tf.Tensor]:
        nodes, edges = derive(graph, self._inputs.coordinates)
        nodes = engine.run(_PLAIN, Operands.of(weights, "encode_node", [nodes]), graph.links).out
        encode = Operands.of(weights, "encode_edge", [edges] if edges.shape[1] else [])
        if self._inputs.coordinates is None:
            encode = encode._replace(gathered=at_ends(engine, weights, "encode_edge", nodes))
        return nodes, engine.run(_PLAIN, encode, graph.links).out

    @staticmethod
    def _step(
        weights: Weights,
        index: int,
        nodes: tf.Tensor,
        edges: tf.Tensor,
        graph: GraphInput,
        engine: Engine,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        seen = graph.dropout(nodes, index)
        gathered = at_ends(engine, weights, "steps/edge", seen)
        update = Operands.of(weights, "steps/edge", [edges], gathered=gathered)
        edges, sums, *_ = engine.run(
            _PLAIN._replace(residual=True, summed=True), update, graph.links
        )
        update = Operands.of(weights, "steps/node", [seen, *sums], base=[nodes])
        return engine.run(_PLAIN, update, graph.links).out, edges
