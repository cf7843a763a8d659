"""A perceptron that looks at each node alone, and passes no messages. It is the triplet filter."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from heptrkx.engines.block import BlockOptions, Engine, Operands, Weights
from heptrkx.event.graph import Signature
from heptrkx.models.features import derive, derived_widths
from heptrkx.models.graph_tensors import GraphTensors
from heptrkx.models.weights import Arrays, perceptron
from heptrkx.settings.sections import ModelSettings


class Perceptron:
    """Three hidden layers with ReLU. runs/stages.py reads its weights by their names."""

    def __init__(self, settings: ModelSettings, signature: Signature) -> None:
        assert settings.hidden is not None
        self._width, self._signature = settings.hidden, signature

    def initial_weights(self, rng: np.random.Generator) -> Arrays:
        width, inputs = self._width, derived_widths(self._signature)[0]
        first = perceptron(rng, "first", (inputs, width, width))
        return first | perceptron(rng, "second", (width, width, self._signature.node_outputs))

    def __call__(
        self, weights: Weights, graph: GraphTensors, engine: Engine
    ) -> Sequence[tf.Tensor]:
        first = Operands.of(weights, "first", [derive(graph, self._signature, engine)[0]])
        hidden = engine.run(BlockOptions("relu", "relu", fixed_inputs=True), first, graph.links).out
        second = Operands.of(weights, "second", [graph.dropout(hidden, 0)])
        return [engine.run(BlockOptions("relu", "linear"), second, graph.links).out]
