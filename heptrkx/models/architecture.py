"""A built-in model on TensorFlow's tensors."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from heptrkx.engines.block import Engine, Links, Weights
from heptrkx.event.graph import Signature
from heptrkx.models.canonical import canonical
from heptrkx.models.features import derive
from heptrkx.models.graph_tensors import GraphTensors
from heptrkx.models.positions import standard_signature
from heptrkx.models.recorded import architecture_of
from heptrkx.settings.sections import ModelSettings


class BuiltInModel:
    """The architecture that the settings name, behind what every one does to its input first."""

    def __init__(self, settings: ModelSettings, signature: Signature) -> None:
        self.architecture, self._signature = architecture_of(settings, signature), signature
        self.initial_weights = self.architecture.initial_weights

    def __call__(
        self, weights: Weights, graph: GraphTensors, engine: Engine
    ) -> Sequence[tf.Tensor]:
        return self.architecture(weights, canonical(graph, self._signature, engine), engine)

    def node_inputs(self, nodes: np.ndarray, engine: Engine) -> tf.Tensor:
        """What the architecture makes of these node features before its first layer."""
        none, edges = tf.zeros([0], tf.int32), tf.zeros([0, self._signature.edge_features])
        graph = GraphTensors(tf.convert_to_tensor(nodes), edges, Links((none, none), len(nodes)))
        graph = canonical(graph, self._signature, engine)
        return derive(graph, standard_signature(self._signature), engine)[0]
