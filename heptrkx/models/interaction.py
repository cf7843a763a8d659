"""The default model: an interaction network with unshared residual hops, or couplings."""

from collections.abc import Sequence

import numpy as np

from heptrkx.engines.block import (
    BlockOptions,
    Engine,
    Operands,
    Tensor,
    Weights,
    at_ends,
    layer_weights,
)
from heptrkx.event.graph import Signature
from heptrkx.models.coupling import Coupling, Half
from heptrkx.models.features import derive, derived_widths
from heptrkx.models.graph_tensors import GraphTensors
from heptrkx.models.reversible import Stack
from heptrkx.models.weights import Arrays, perceptron, stacked
from heptrkx.settings.sections import ModelSettings

_PLAIN = BlockOptions("silu", "norm")
_ENCODER = _PLAIN._replace(fixed_inputs=True)


class Interaction:
    def __init__(self, settings: ModelSettings, signature: Signature) -> None:
        assert settings.hidden is not None and settings.steps is not None
        self._width, self._hops, self._signature = settings.hidden, settings.steps, signature
        self._coupling = None
        if settings.reversible:
            self._coupling = Coupling(self._width // 2, self._width, settings.coupling == "affine")

    def initial_weights(self, rng: np.random.Generator) -> Arrays:
        w = self._width
        node_inputs, edge_inputs = derived_widths(self._signature)
        ends = {"receiver": w, "sender": w}
        if self._coupling:
            hops = [self._coupling.initial_weights(rng) for _ in range(2 * self._hops)]
        else:
            hops = [
                perceptron(rng, "steps/edge", (w, w, w), norm=True, **ends)
                | perceptron(rng, "steps/node", (3 * w, w, w), norm=True)
                for _ in range(self._hops)
            ]
        # With geometry an edge starts from its own features; without, from its ends as well.
        encoder_ends = ends if self._signature.coordinates is None else {}
        node_outputs = self._signature.node_outputs
        return (
            perceptron(rng, "encode_node", (node_inputs, w, w), norm=True)
            | perceptron(rng, "encode_edge", (edge_inputs, w, w), norm=True, **encoder_ends)
            | stacked(hops)
            | perceptron(
                rng,
                "score",
                (w, w, node_outputs or 1),
                norm=False,
                **({} if node_outputs else ends),
            )
        )

    def __call__(self, weights: Weights, graph: GraphTensors, engine: Engine) -> Sequence[Tensor]:
        nodes, edges = self._encode(weights, graph, engine)
        if self._coupling:
            first, second = map(Half, engine.halves(nodes), engine.halves(edges))
            stack = Stack(self._coupling, graph, engine)
            if graph.invert:
                from heptrkx.models.inversion import run_invertibly

                stacked = {name: x for name, x in weights.items() if name.startswith("steps/")}
                first, second = run_invertibly(stack, stacked, (first, second))
            else:
                first, second = stack.run(weights, (first, second))
            nodes = engine.concat([first.nodes, second.nodes])
            state = [first.edges, second.edges]
        else:
            for index, hop in enumerate(layer_weights(engine, weights, "steps/")):
                nodes, edges = self._hop(hop, index, nodes, edges, graph, engine)
            state = [edges]
        if self._signature.node_outputs:
            classify = Operands.of(weights, "score", [nodes])
            return [engine.run(BlockOptions("silu", "linear"), classify, graph.links).out]
        gathered = at_ends(engine, weights, "score", nodes)
        score = Operands.of(weights, "score", state, gathered=gathered)
        return [engine.squeeze(engine.run(BlockOptions("silu", "linear"), score, graph.links).out)]

    def _encode(
        self, weights: Weights, graph: GraphTensors, engine: Engine
    ) -> tuple[Tensor, Tensor]:
        nodes, edges = derive(graph, self._signature, engine)
        nodes = engine.run(_ENCODER, Operands.of(weights, "encode_node", [nodes]), graph.links).out
        encode = Operands.of(weights, "encode_edge", [edges] if edges.shape[1] else [])
        if self._signature.coordinates is None:
            encode = encode._replace(gathered=at_ends(engine, weights, "encode_edge", nodes))
        return nodes, engine.run(_ENCODER, encode, graph.links).out

    @staticmethod
    def _hop(
        weights: Weights,
        index: int,
        nodes: Tensor,
        edges: Tensor,
        graph: GraphTensors,
        engine: Engine,
    ) -> tuple[Tensor, Tensor]:
        seen = graph.dropout(nodes, index)
        gathered = at_ends(engine, weights, "steps/edge", seen)
        update = Operands.of(weights, "steps/edge", [edges], gathered=gathered)
        edges, sums, *_ = engine.run(
            _PLAIN._replace(residual=True, summed=True), update, graph.links
        )
        update = Operands.of(weights, "steps/node", [seen, *sums])
        if seen is nodes:  # as a residual, their two gradients need no separate sum
            return engine.run(_PLAIN._replace(residual=True), update, graph.links).out, edges
        return engine.run(_PLAIN, update._replace(base=[nodes]), graph.links).out, edges
