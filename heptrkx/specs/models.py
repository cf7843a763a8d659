"""The values of `model.name`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from heptrkx.specs import memory

_TRAINING = {"train.schedule": "linear", "train.true_edge_weight": 1.0}
_USUAL = _TRAINING | {"model.hidden": 32, "model.steps": 4}
_ORIGINAL = {"model.steps": 8, "train.schedule": "constant", "train.true_edge_weight": 2.0}


class Recipe(NamedTuple):
    """How a model is trained at one graph a step, unless the user says otherwise."""

    optimiser: str = "adam"
    learning_rate: float = 1e-3  # this and the next are for any optimiser but Shampoo
    clip_norm: float = 1.0
    shampoo_rate: float = 5e-3
    follows_scale: bool = True  # whether the graphs a step and the length are chosen together


_AS_THE_ORIGINAL = Recipe("adam", 5e-4, 0.0, follows_scale=False)


@dataclass(frozen=True)
class ModelSpec:
    # A models.recorded.Architecture, as `package.module:Class`. None for a user's module.
    implementation: str | None
    defaults: Mapping[str, Any] = field(default_factory=_USUAL.copy)  # what null stands for
    recipe: Recipe = field(default_factory=Recipe)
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
    _TRAINING | {"model.hidden": 128, "model.steps": 2},
    Recipe(learning_rate=1e-2),
    engines=("fused", "tf", "xla"),
    rows=memory.convolution_rows,
    scores_in_chunks=False,
    node_messages=True,
)
MODELS = {
    "interaction": ModelSpec(
        "heptrkx.models.interaction:Interaction",
        recipe=Recipe("shampoo", 6e-3, 0.3),
        reversible=True,
        is_recorded=True,
    ),
    "heptrkx": ModelSpec(
        "heptrkx.models.original:Original",
        _ORIGINAL | {"model.hidden": 64},
        _AS_THE_ORIGINAL,
        rows=memory.original_rows,
        is_recorded=True,
    ),
    "vary3": ModelSpec(
        "heptrkx.models.original:Vary3",
        _ORIGINAL | {"model.hidden": 128},
        _AS_THE_ORIGINAL,
        rows=memory.vary3_rows,
        is_recorded=True,
    ),
    "heptrkx-default": ModelSpec(
        "heptrkx.models.original_default:OriginalDefault",
        _ORIGINAL | {"model.hidden": 256},
        _AS_THE_ORIGINAL,
        rows=memory.original_default_rows,
        is_recorded=True,
    ),
    "perceptron": ModelSpec(
        "heptrkx.models.perceptron:Perceptron",
        _USUAL | {"model.steps": 1},
        Recipe("shampoo", 8e-3),
        scores_edges=False,
    ),
    "embedding": ModelSpec(
        "heptrkx.models.embedding:Embedding",
        _USUAL | {"model.hidden": 64, "model.steps": 1},
        Recipe("shampoo", 3e-3, shampoo_rate=1.5e-3),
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
USER_MODULE = ModelSpec(
    None, _TRAINING, engines=("fused", "tf", "xla"), accelerator_engine="tf", rows=None
)
