"""The values of `model.name`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from heptrkx.specs import memory

_TRAINING = {
    "train.learning_rate": 1e-3,
    "train.schedule": "linear",
    "train.clip_norm": 1.0,
    "train.true_edge_weight": 1.0,
}
_USUAL = _TRAINING | {"model.hidden": 32, "model.steps": 4}
_ORIGINAL = {  # as the original's models were trained
    "model.steps": 8,
    "train.learning_rate": 5e-4,
    "train.schedule": "constant",
    "train.clip_norm": 0.0,
    "train.true_edge_weight": 2.0,
}


@dataclass(frozen=True)
class ModelSpec:
    # A models.recorded.Architecture, as `package.module:Class`. None for a user's module.
    implementation: str | None
    defaults: Mapping[str, Any] = field(default_factory=_USUAL.copy)  # what null stands for
    engines: tuple[str, ...] = ("fused", "xla", "tf")  # that serve it, the fastest on a CPU first
    accelerator_engine: str = "xla"  # the one to try first on a GPU or TPU
    rows: Callable[[memory.Usage], memory.Rows] | None = memory.interaction_rows  # if known
    reversible: bool = False  # whether it has a reversible form
    # Whether it calls nothing but its engine, so that the native library can run it whole.
    is_recorded: bool = False
    scores_edges: bool = True  # or only nodes
    scores_in_chunks: bool = True  # whether the thriftiest mode also suits a forward pass alone
    # Whether it keeps state on nodes alone, and passes messages only to the nodes that need them.
    node_messages: bool = False
    reads_degrees: bool = False  # each node's in the whole graph, also within a piece or sample


_CONVOLUTION = ModelSpec(
    None,
    _TRAINING | {"model.hidden": 128, "model.steps": 2, "train.learning_rate": 1e-2},
    engines=("fused", "tf", "xla"),
    rows=memory.convolution_rows,
    scores_in_chunks=False,
    node_messages=True,
)
MODELS = {
    "interaction": ModelSpec(
        "heptrkx.models.interaction:Interaction",
        _USUAL | {"train.learning_rate": 6e-3, "train.clip_norm": 0.3},
        reversible=True,
        is_recorded=True,
    ),
    "heptrkx": ModelSpec(
        "heptrkx.models.original:Original",
        _ORIGINAL | {"model.hidden": 64},
        rows=memory.original_rows,
        is_recorded=True,
    ),
    "vary3": ModelSpec(
        "heptrkx.models.original:Vary3",
        _ORIGINAL | {"model.hidden": 128},
        rows=memory.vary3_rows,
        is_recorded=True,
    ),
    "heptrkx-default": ModelSpec(
        "heptrkx.models.original_default:OriginalDefault",
        _ORIGINAL | {"model.hidden": 256},
        rows=memory.original_default_rows,
        is_recorded=True,
    ),
    "perceptron": ModelSpec(
        "heptrkx.models.perceptron:Perceptron",
        _USUAL | {"model.steps": 1, "train.learning_rate": 8e-3},
        scores_edges=False,
    ),
    "embedding": ModelSpec(
        "heptrkx.models.embedding:Embedding",
        _USUAL | {"model.hidden": 64, "model.steps": 1, "train.learning_rate": 3e-3},
        scores_edges=False,
    ),
    "gcn": replace(
        _CONVOLUTION, implementation="heptrkx.models.convolutions:Gcn", reads_degrees=True
    ),
    "sage": replace(_CONVOLUTION, implementation="heptrkx.models.convolutions:Sage"),
    "gat": replace(
        _CONVOLUTION,
        implementation="heptrkx.models.convolutions:Gat",
        defaults={**_CONVOLUTION.defaults, "model.heads": 4},
    ),
}
# The engine is that of any `heptrkx.layers` in it. All else in it runs as it is written.
USER_MODULE = ModelSpec(None, _TRAINING, ("fused", "tf", "xla"), accelerator_engine="tf", rows=None)
