"""A built-in model as programs of the native library, from the nodes as files hold them."""

import pkgutil
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from heptrkx.engines.block import Engine, Links, Tensor, Weights
from heptrkx.engines.recorder import Recorder
from heptrkx.event.graph import Signature
from heptrkx.models.graph_tensors import GraphTensors
from heptrkx.models.positions import (
    in_standard_units,
    ordering_keys,
    signs_when_turned,
    standard_signature,
)
from heptrkx.models.weights import Arrays
from heptrkx.programs.formulas import Column
from heptrkx.programs.recording import Recording
from heptrkx.programs.steps import Value
from heptrkx.settings.sections import ModelSettings


class Architecture(Protocol):
    def __init__(self, settings: ModelSettings, signature: Signature) -> None: ...

    def initial_weights(self, rng: np.random.Generator) -> Arrays: ...

    def __call__(self, weights: Weights, graph: GraphTensors, engine: Engine) -> Sequence[Tensor]:
        """Logits, [E] or [N, node_outputs]. All count in the loss, and the last is the result."""


def architecture_of(settings: ModelSettings, signature: Signature) -> Architecture:
    assert settings.spec.implementation, "a user's module has no architecture"
    kind = pkgutil.resolve_name(settings.spec.implementation)
    return kind(settings, standard_signature(signature))


def record(
    settings: ModelSettings, signature: Signature, precision: str, weights: Arrays, training: bool
) -> tuple[Recording, Sequence[Value]]:
    """Return the recording and its logits. Each input is named as the field of a Batch."""
    recorder = Recorder(recording := Recording(precision))
    declared = {name: recording.weight(array.shape) for name, array in weights.items()}
    graph = _canonical(recording, recorder, signature)
    if training and settings.dropout:
        keys = recording.load(recording.input(False, 1, "node_keys"))
        rate = settings.dropout
        graph = graph._replace(dropout=lambda x, layer: recorder.dropout(x, keys, layer, rate))
    return recording, architecture_of(settings, signature)(declared, graph, recorder)


def _canonical(recording: Recording, recorder: Recorder, signature: Signature) -> GraphTensors:
    """As canonical.py, and in the order in which the library is fastest."""
    given, standard = (
        recording.input(False, signature.node_features, "nodes"),
        standard_signature(signature),
    )
    columns = in_standard_units(recorder.columns(given), signature)
    keys = [columns[standard.coordinates.columns[1]]] if standard.coordinates else []
    keys += ordering_keys(columns, standard) if signature.turns_edges else []
    recording.arrange(recorder.side_by_side(keys) if keys else None, bool(standard.coordinates))

    nodes, edges = recording.load(given), Value(True, 0)
    if standard != signature:
        nodes = recorder.side_by_side(in_standard_units(recorder.columns(nodes), signature))
    if signature.edge_features:
        edges = recording.load(recording.input(True, signature.edge_features, "edge_features"))
    if signature.turns_edges and signature.odd_edge_features:
        direction = Column(None, source="direction")
        both = zip(recorder.columns(edges), signs_when_turned(signature), strict=True)
        turned = [column * direction if sign < 0 else column for column, sign in both]
        edges = recorder.side_by_side(turned, on_edges=True)
    return GraphTensors(nodes, edges, Links((), 0))
