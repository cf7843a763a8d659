"""A message-passing coupling, as in Graph Normalizing Flows (Liu et al., NeurIPS 2019).

Node and edge state are each cut in two. One half is changed, from the other half alone:

    edges' = mix(edges, F(other edges, other nodes at both ends))
    nodes' = mix(nodes, G(other nodes, edges' summed in and out))

`mix(x, t)` is x + t, or x exp(s) + t for an affine coupling. F and G need not be invertible:
running the two lines backwards undoes the change.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from heptrkx.engines.block import (
    BlockOptions,
    Engine,
    Links,
    Operands,
    Tensor,
    Tensors,
    Weights,
    at_ends,
)
from heptrkx.models.weights import Arrays, perceptron

OPTIONS = BlockOptions("silu", "norm")


class Half(NamedTuple):
    nodes: Tensor  # [N, width]
    edges: Tensor  # [E, width]


class CouplingContext(NamedTuple):
    """One coupling's weights and the graph it runs on."""

    weights: Weights
    links: Links
    engine: Engine

    def f(self, other: Half) -> Operands:
        gathered = at_ends(self.engine, self.weights, "steps/edge", other.nodes)
        return Operands.of(self.weights, "steps/edge", [other.edges], gathered=gathered)

    def g(self, other: Half, sums: Tensors) -> Operands:
        return Operands.of(self.weights, "steps/node", [other.nodes, *sums])

    def run(self, operands: Operands) -> Tensor:
        return self.engine.run(OPTIONS, operands, self.links).out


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

    def forward(self, context: CouplingContext, half: Half, other: Half) -> tuple[Half, Tensors]:
        """Return the changed half, and what an affine coupling has made its scales s from."""
        if self.affine:
            edges, of_edges = self.mix(context, half.edges, context.run(context.f(other)))
            sums = context.engine.sum(edges, context.links)
            nodes, of_nodes = self.mix(context, half.nodes, context.run(context.g(other, sums)))
            return Half(nodes, edges), [of_edges, of_nodes]
        update = context.f(other)._replace(base=[half.edges])
        edges, sums, *_ = context.engine.run(OPTIONS._replace(summed=True), update, context.links)
        return Half(context.run(context.g(other, sums)._replace(base=[half.nodes])), edges), []

    def mix(
        self, context: CouplingContext, values: Tensor, change: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Of an affine coupling."""
        shift, raw = context.engine.halves(change)
        return context.engine.scale_and_shift(values, raw, shift, self.scale_bound), raw
