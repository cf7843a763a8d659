"""The original HEP.TrkX trainer's default architecture: encode, process and decode.

Each perceptron has four layers with ReLU after each, which is two blocks. A hop reads the
encoder's output beside the state, updates the edges, and then the nodes from their incoming edges.
"""

from collections.abc import Sequence

import numpy as np

from heptrkx.engines.block import (
    BlockOptions,
    Engine,
    Operands,
    Results,
    Tensor,
    Tensors,
    Weights,
    at_ends,
)
from heptrkx.event.graph import Signature
from heptrkx.models.graph_tensors import GraphTensors
from heptrkx.models.weights import Arrays, matrix, perceptron
from heptrkx.settings.sections import ModelSettings

_RELU = BlockOptions("relu", "relu")


class OriginalDefault:
    def __init__(self, settings: ModelSettings, signature: Signature) -> None:
        assert settings.hidden is not None and settings.steps is not None
        self._width, self._hops, self._signature = settings.hidden, settings.steps, signature

    def initial_weights(self, rng: np.random.Generator) -> Arrays:
        w, outputs = self._width, self._signature.node_outputs or 1

        def four_layers(name: str, inputs: int, **factored: int) -> Arrays:
            first = perceptron(rng, name, (inputs, w, w), norm=False, **factored)
            return first | perceptron(rng, f"{name}/upper", (w, w, w))

        return (
            four_layers("encode_node", self._signature.node_features)
            | four_layers("encode_edge", self._signature.edge_features or 1)
            | four_layers("edge", 2 * w, receiver=2 * w, sender=2 * w)
            | four_layers("node", 3 * w)
            | four_layers("decode", w)
            | {"score/w": matrix(rng, (w, outputs), w), "score/b": np.zeros(outputs, np.float32)}
        )

    def __call__(self, weights: Weights, graph: GraphTensors, engine: Engine) -> Sequence[Tensor]:
        def run(name: str, inputs: Tensors, summed: bool = False, **more: Tensors) -> Results:
            lower = engine.run(_RELU, Operands.of(weights, name, inputs, **more), graph.links)
            upper = Operands.of(weights, f"{name}/upper", [lower.out])
            return engine.run(_RELU._replace(summed=summed), upper, graph.links)

        given, on_nodes = graph.edge_features, self._signature.node_outputs > 0
        if not self._signature.edge_features:  # the original's records then hold one zero an edge
            given = engine.zero_for_each_edge(graph.links)
        nodes = first_nodes = run("encode_node", [graph.nodes]).out
        edges = first_edges = run("encode_edge", [given]).out
        logits = []
        for hop in range(self._hops):
            seen = engine.concat([first_nodes, graph.dropout(nodes, hop)])
            gathered = at_ends(engine, weights, "edge", seen)
            edges, sums, *_ = run("edge", [first_edges, edges], summed=True, gathered=gathered)
            nodes = run("node", [sums[0], seen]).out
            decoded = run("decode", [nodes if on_nodes else edges]).out
            (scores,) = engine.project(decoded, [weights["score/w"]])
            scores = engine.add_bias(scores, weights["score/b"])
            logits.append(scores if on_nodes else engine.squeeze(scores))
        return logits
