"""A message-passing coupling, as in Graph Normalizing Flows (Liu et al., NeurIPS 2019).

Node and edge state are each cut in two. One half is changed, from the other half alone:

    edges' = mix(edges, F(other edges, other nodes at both ends))
    nodes' = mix(nodes, G(other nodes, edges' summed in and out))

`mix(x, t)` is x + t, or x exp(s) + t for an affine coupling. F and G need not be invertible:
running the two lines backwards undoes the change.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from heptrkx.engines.block import (
    BlockOptions,
    Engine,
    Links,
    Operands,
    Results,
    Tensors,
    Weights,
    at_ends,
    edge_gradient,
)
from heptrkx.models.weights import Arrays, perceptron

_OPTIONS = BlockOptions("silu", "norm")


class Half(NamedTuple):
    nodes: tf.Tensor  # [N, width]
    edges: tf.Tensor  # [E, width]


class CouplingContext(NamedTuple):
    """One coupling's weights and the graph it runs on."""

    weights: Weights
    links: Links
    engine: Engine


@dataclass(frozen=True)
class Coupling:
    width: int  # of a half
    hidden: int
    affine: bool = False
    scale_bound: float = 0.5  # |s| stays below this, which keeps the inverse well conditioned

    def initial_weights(self, rng: np.random.Generator) -> Arrays:
        w, out = self.width, 2 * self.width if self.affine else self.width
        edge = perceptron(rng, "steps/edge", (w, self.hidden, out), norm=True, receiver=w, sender=w)
        arrays = edge | perceptron(rng, "steps/node", (3 * w, self.hidden, out), norm=True)
        for name in ("steps/edge/gain", "steps/node/gain"):
            arrays[name][w:] = 0.1  # an affine coupling starts close to an additive one
        return arrays

    def forward(self, context: CouplingContext, half: Half, other: Half) -> tuple[Half, tf.Tensor]:
        """The changed half, and the log-determinant of the change."""
        if self.affine:
            edges, edge_scale = self._mix(half.edges, self._run(context, self._f(context, other)))
            sums = context.engine.sum(edges, context.links)
            nodes, node_scale = self._mix(
                half.nodes, self._run(context, self._g(context, other, sums))
            )
            return Half(nodes, edges), tf.reduce_sum(edge_scale) + tf.reduce_sum(node_scale)
        update = self._f(context, other)._replace(base=[half.edges])
        edges, sums, *_ = context.engine.run(_OPTIONS._replace(summed=True), update, context.links)
        nodes = self._run(context, self._g(context, other, sums)._replace(base=[half.nodes]))
        return Half(nodes, edges), tf.constant(0.0)

    def inverse(self, context: CouplingContext, half: Half, other: Half) -> tuple[Half, tf.Tensor]:
        """The half that `forward` was given, and the log-determinant of going back."""
        sums = context.engine.sum(half.edges, context.links)
        nodes, node_scale = self._unmix(
            half.nodes, self._run(context, self._g(context, other, sums))
        )
        edges, edge_scale = self._unmix(half.edges, self._run(context, self._f(context, other)))
        return Half(nodes, edges), -tf.reduce_sum(edge_scale) - tf.reduce_sum(node_scale)

    def backward(
        self, context: CouplingContext, half: Half, other: Half, d_half: Half
    ) -> tuple[Half, Half, Half, Weights]:
        """Invert and differentiate at once: the earlier half, and gradients for it, `other` and
        the weights, from the changed half and its gradient."""
        sums = context.engine.sum(half.edges, context.links)
        with tf.GradientTape() as tape:
            tape.watch([context.weights, other])
            g, f = self._g(context, other, sums), self._f(context, other)
        nodes, d_nodes, d_g = self._rewind(context, g, half.nodes, Results(d_half.nodes))
        upstream = Results(d_half.edges, sums=d_g.inputs[1:])
        edges, d_edges, d_f = self._rewind(context, f, half.edges, upstream)
        d_other, d_weights = tape.gradient(
            tf.nest.flatten([g, f]), (other, context.weights), tf.nest.flatten([d_g, d_f]), "zero"
        )
        return Half(nodes, edges), Half(d_nodes, d_edges), d_other, d_weights

    def _rewind(
        self, context: CouplingContext, operands: Operands, changed: tf.Tensor, upstream: Results
    ) -> tuple[tf.Tensor, tf.Tensor, Operands]:
        """Undo one `mix`: its input, that input's gradient, and the block's operands' gradients."""
        if not self.affine:
            before, d = context.engine.rewind(
                _OPTIONS, operands._replace(base=[changed]), context.links, upstream
            )
            return before, d.base[0], d._replace(base=())
        with tf.GradientTape() as tape:
            tape.watch(tf.nest.flatten(operands))
            change = self._run(context, operands)
            before = tf.stop_gradient(self._unmix(changed, change)[0])
            tape.watch(before)
            again = self._mix(before, change)[0]
        d_again = edge_gradient(upstream, context.links)
        return before, *tape.gradient(again, (before, operands), d_again, "zero")

    @staticmethod
    def _f(context: CouplingContext, other: Half) -> Operands:
        gathered = at_ends(context.engine, context.weights, "steps/edge", other.nodes)
        return Operands.of(context.weights, "steps/edge", [other.edges], gathered=gathered)

    @staticmethod
    def _g(context: CouplingContext, other: Half, sums: Tensors) -> Operands:
        return Operands.of(context.weights, "steps/node", [other.nodes, *sums])

    @staticmethod
    def _run(context: CouplingContext, operands: Operands) -> tf.Tensor:
        return context.engine.run(_OPTIONS, operands, context.links).out

    def _parts(self, change: tf.Tensor) -> tuple[tf.Tensor, Any]:
        if not self.affine:
            return change, 0.0
        shift, raw = tf.split(change, 2, axis=1)
        return shift, self.scale_bound * tf.tanh(raw)

    def _mix(self, values: tf.Tensor, change: tf.Tensor) -> tuple[tf.Tensor, Any]:
        shift, scale = self._parts(change)
        return values * tf.exp(scale) + shift, scale

    def _unmix(self, values: tf.Tensor, change: tf.Tensor) -> tuple[tf.Tensor, Any]:
        shift, scale = self._parts(change)
        return (values - shift) * tf.exp(-scale), scale
