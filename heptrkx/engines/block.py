"""The one building block of the built-in models, and the interface of what runs it.

A block is a two-layer perceptron over edges or nodes. Its first layer is linear in an edge's two
ends, so models multiply the nodes first and the block gathers the products:

    first  = [inputs...] w1 + b1 + addend + gathered[0][receivers] + gathered[1][senders]
    second = activation(first) w2 + b2
    out    = finish(second) + (inputs[0] if residual) + base
    sums   = out, summed by receiver and by sender
    scores = out . head
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

NORM_EPSILON = 1e-5

Tensor = Any  # TensorFlow's, or whatever stands for one while a model is recorded
Tensors = Sequence[Tensor]
Weights = Mapping[str, Tensor]
# Columns of an edge from those of its receiver and its sender. It may use programs/formulas.py.
Formula = Callable[[Tensors, Tensors], Tensors]


class Links(NamedTuple):
    """A graph's structure."""

    ends: Tensors  # int32 [E] receivers, then senders
    n_nodes: Tensor | int
    real: Tensor | None = None  # bool [E], false on padding; None where there is none


class BlockOptions(NamedTuple):
    activation: Literal["relu", "silu"]
    finish: Literal["linear", "relu", "norm"]
    residual: bool = False
    summed: bool = False
    fixed_inputs: bool = False  # they are data, so an engine may leave out their gradients


class Operands(NamedTuple):
    """A block's tensors, or their gradients. Each optional one is a sequence that may be empty."""

    inputs: Tensors  # each [R, any]
    w1: Tensor  # [all inputs, H]
    b1: Tensor
    w2: Tensor  # [H, W]
    b2: Tensor
    norm: Tensors = ()  # gain and shift
    head: Tensors = ()  # one [W]
    addend: Tensors = ()  # one [R, H]
    gathered: Tensors = ()  # two [N, H]
    base: Tensors = ()  # one [R, W]

    @classmethod
    def of(cls, weights: Weights, name: str, inputs: Tensors, **others: Tensors) -> "Operands":
        """With the weights that `weights.perceptron` declared under `name`."""
        w1, b1, w2, b2 = (weights[f"{name}/{part}"] for part in ("w1", "b1", "w2", "b2"))
        norm = [weights[key] for key in (f"{name}/gain", f"{name}/shift") if key in weights]
        return cls(inputs, w1, b1, w2, b2, norm, **others)


class Results(NamedTuple):
    out: Tensor  # [R, W]
    sums: Tensors = ()  # two [N, W]
    scores: Tensors = ()  # one [R]
    # The addend again. A later block that shares it takes this one, so that one buffer collects
    # the gradients of all of them.
    addend: Tensors = ()


class Engine(Protocol):
    """Runs blocks, differentiably. A model that calls nothing else needs no TensorFlow."""

    def run(self, options: BlockOptions, operands: Operands, links: Links) -> Results: ...

    def project(self, values: Tensor, weights: Tensors) -> Tensors:
        """`values` times each matrix."""

    def dense(
        self, inputs: Tensors, weights: Tensors, bias: Tensor | None, fixed_inputs: bool = False
    ) -> Tensor:
        """The sum of each input times its matrix. With a bias, the ReLU of that plus the bias."""

    def sum(self, values: Tensor, links: Links) -> Tensors:
        """Edge values summed by receiver and by sender."""

    def on_edges(self, formula: Formula, columns: Tensors, links: Links) -> Tensor:
        """[E, results] from [N] columns of data, which get no gradient."""

    def add_bias(self, values: Tensor, bias: Tensor) -> Tensor: ...

    def scale_and_shift(self, values: Tensor, raw: Tensor, shift: Tensor, bound: float) -> Tensor:
        """values exp(bound tanh(raw)) + shift."""

    def concat(self, parts: Tensors) -> Tensor:
        """Their columns, side by side."""

    def halves(self, values: Tensor) -> Tensors:
        """The left and the right half of the columns."""

    def squeeze(self, values: Tensor) -> Tensor:
        """[R] from [R, 1]."""

    def zero_for_each_edge(self, links: Links) -> Tensor:
        """[E, 1]."""

    def unstack(self, weight: Tensor) -> Tensors:
        """Along the first axis."""

    def columns(self, values: Tensor) -> list[Tensor]:
        """Each [N] of [N, F], for the arithmetic of programs/formulas.py."""

    def side_by_side(self, columns: Tensors) -> Tensor:
        """[N, F] from such columns."""


def at_ends(engine: Engine, weights: Weights, name: str, nodes: Tensor) -> Tensors:
    """The `gathered` operand of the edge block `name`."""
    return engine.project(nodes, [weights[f"{name}/receiver"], weights[f"{name}/sender"]])


def layer_weights(engine: Engine, weights: Weights, prefix: str) -> list[Weights]:
    """The stacked weights under `prefix`, layer by layer."""
    parts = {name: engine.unstack(x) for name, x in weights.items() if name.startswith(prefix)}
    return [dict(zip(parts, layer, strict=True)) for layer in zip(*parts.values(), strict=True)]
