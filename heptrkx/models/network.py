"""A model with its variables, as training and evaluation use it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from heptrkx.engines.block import Engine, Links
from heptrkx.engines.fused import FusedEngine
from heptrkx.engines.plain import ACCELERATOR_CHUNK_ROWS, CHUNK_ROWS, PlainEngine
from heptrkx.graph import Inputs
from heptrkx.loading.batch import Batch
from heptrkx.models.architecture import Architecture, GraphInput, Neighbours
from heptrkx.models.convolutions import Gat, Gcn, Sage
from heptrkx.models.dropout import Dropout
from heptrkx.models.interaction import Interaction
from heptrkx.models.original import Original
from heptrkx.models.user_module import UserNetwork
from heptrkx.settings.sections import ModelSettings

Scope = Callable[[], AbstractContextManager[Any]]

ARCHITECTURES: dict[str, Callable[[ModelSettings, Inputs], Architecture]] = {
    "interaction": Interaction,
    "heptrkx": Original,
    "gcn": Gcn,
    "sage": Sage,
    "gat": Gat,
}


class Execution(NamedTuple):
    """How a network is run."""

    engine: str  # fused, xla or tf
    precision: str = "float32"
    accelerator: bool = False

    @property
    def padded(self) -> bool:
        return self.engine == "xla"

    def block_engine(self, lean: bool) -> Engine:
        if self.engine == "fused":
            return FusedEngine(lean)
        rows = ACCELERATOR_CHUNK_ROWS if self.accelerator else CHUNK_ROWS
        return PlainEngine(lean, tf.as_dtype(self.precision), rows)


class Network(Protocol):
    variables: dict[str, tf.Variable]

    def __call__(self, batch: Batch, activations: str, training: bool) -> Sequence[tf.Tensor]:
        """Logits. The losses of all count, and the last is the prediction."""


def build_network(
    settings: ModelSettings,
    inputs: Inputs,
    execution: Execution,
    seed: int,
    scope: Scope = nullcontext,
) -> Network:
    """`scope` is where to make the variables that replicas read."""
    if settings.built_in:
        return _BuiltIn(settings, inputs, execution, seed, scope)
    with scope():
        return UserNetwork(settings, inputs, execution.padded, seed)


class _BuiltIn:
    def __init__(
        self, settings: ModelSettings, inputs: Inputs, execution: Execution, seed: int, scope: Scope
    ) -> None:
        self._architecture = ARCHITECTURES[settings.name](settings, inputs)
        self._execution, self._dropout = execution, settings.dropout
        arrays = self._architecture.initial_weights(np.random.default_rng(seed))
        # Broadcasting an empty variable among workers can crash TensorFlow, so no replica has one.
        self._empty = {name: value for name, value in arrays.items() if not value.size}
        self.variables: dict[str, tf.Variable] = {}
        for name, value in arrays.items():
            with nullcontext() if name in self._empty else scope():
                self.variables[name] = tf.Variable(value, name=name)

    def __call__(self, batch: Batch, activations: str, training: bool) -> Sequence[tf.Tensor]:
        real, n_nodes = None, tf.shape(batch.nodes)[0]
        if self._execution.padded:
            n_nodes = batch.nodes.shape[0]
            real = tf.range(batch.senders.shape[0]) < tf.reduce_sum(batch.n_edge[:-1])
        graph = GraphInput(
            batch.nodes,
            batch.edge_features,
            Links((batch.receivers, batch.senders), n_nodes, real),
            Dropout(self._dropout if training else 0.0, batch.node_keys),
            invert=activations == "invert",
            neighbours=Neighbours(batch.heard, batch.degrees, batch.wanted),
        )
        weights = {
            name: tf.convert_to_tensor(value)
            for name, value in (self.variables | self._empty).items()
        }
        return self._architecture(
            weights, graph, self._execution.block_engine(activations != "keep")
        )
