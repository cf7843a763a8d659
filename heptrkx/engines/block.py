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
from typing import Literal, NamedTuple, Protocol

import tensorflow as tf

from heptrkx.engines.hops import Hop
from heptrkx.planning.execution import Execution

NORM_EPSILON = 1e-5

Tensors = Sequence[tf.Tensor]
Weights = Mapping[str, tf.Tensor]
# Columns of an edge from those of its receiver and its sender. formula.py lists the ops it may use.
Formula = Callable[[Tensors, Tensors], Tensors]


class Links(NamedTuple):
    """A graph's structure."""

    ends: tuple[tf.Tensor, tf.Tensor]  # int32 [E] receivers, then senders
    n_nodes: tf.Tensor | int
    real: tf.Tensor | None = None  # bool [E], false on padding; None where there is none


class Permutation(NamedTuple):
    rows: tf.Tensor  # int32, the given index of each new one
    places: tf.Tensor  # int32, the reverse


class Arrangement(NamedTuple):
    """The same graph under other numbers."""

    links: Links
    nodes: Permutation
    edges: Permutation


class BlockOptions(NamedTuple):
    activation: Literal["relu", "silu"]
    finish: Literal["linear", "relu", "norm"]
    residual: bool = False
    summed: bool = False
    fixed_inputs: bool = False  # they are data, so an engine may leave out their gradients


class Operands(NamedTuple):
    """A block's tensors, or their gradients. Each optional one is a sequence that may be empty."""

    inputs: Tensors  # each [R, any]
    w1: tf.Tensor  # [all inputs, H]
    b1: tf.Tensor
    w2: tf.Tensor  # [H, W]
    b2: tf.Tensor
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
    out: tf.Tensor  # [R, W]
    sums: Tensors = ()  # two [N, W]
    scores: Tensors = ()  # one [R]
    # The addend again. A later block that shares it takes this one, so that one buffer collects
    # the gradients of all of them.
    addend: Tensors = ()


class Engine(Protocol):
    """Runs blocks, differentiably."""

    recompute: bool  # whether hidden values are computed again for the backward pass, and not kept

    @classmethod
    def of(cls, execution: Execution, recompute: bool) -> "Engine": ...

    def run(self, options: BlockOptions, operands: Operands, links: Links) -> Results: ...

    def rewind(
        self, options: BlockOptions, operands: Operands, links: Links, upstream: Results
    ) -> tuple[tf.Tensor, Operands]:
        """Given a block's `out` as its `base`: the base it really had, and all gradients."""

    def project(self, values: tf.Tensor, weights: Tensors) -> Tensors:
        """`values` times each matrix."""

    def dense(
        self, inputs: Tensors, weights: Tensors, bias: tf.Tensor | None, fixed_inputs: bool = False
    ) -> tf.Tensor:
        """The sum of each input times its matrix. With a bias, the ReLU of that plus the bias."""

    def hops(self, links: Links, passed: tf.Tensor, needed: tf.Tensor, layers: int) -> list[Hop]:
        """A convolution's, as `hops.trimmed_hops` gives them."""

    def sum(self, values: tf.Tensor, links: Links) -> Tensors:
        """Edge values summed by receiver and by sender."""

    def on_edges(self, formula: Formula, columns: Tensors, links: Links) -> tf.Tensor:
        """[E, results] from [N] columns of data, which get no gradient."""

    def arrange(self, links: Links, angles: Tensors, n_node: tf.Tensor) -> Arrangement | None:
        """An order in which this engine is faster, if any. `angles` is one [N], or none."""


def at_ends(engine: Engine, weights: Weights, name: str, nodes: tf.Tensor) -> Tensors:
    """The `gathered` operand of the edge block `name`."""
    return engine.project(nodes, [weights[f"{name}/receiver"], weights[f"{name}/sender"]])


def edge_gradient(upstream: Results, links: Links) -> tf.Tensor:
    """The whole gradient of a block's `out`: its own, and what comes through its sums."""
    total = upstream.out
    for d_sum, end in zip(upstream.sums, links.ends, strict=False):
        spread = tf.gather(d_sum, end)
        total += spread if links.real is None else tf.where(links.real[:, None], spread, 0.0)
    return total


def side_by_side(columns: Tensors) -> tf.Tensor:
    return tf.transpose(tf.stack(columns))  # far faster on a CPU than stacking along axis 1


def shaped_like(values: Tensors, models: Tensors) -> list[tf.Tensor]:
    """Give tensors the static shapes that TensorFlow could not infer."""
    for value, model in zip(values, models, strict=True):
        value.set_shape(model.shape)
    return list(values)
