"""A stack of couplings, which change the two halves of the state in turn."""

from typing import Any, NamedTuple

from heptrkx.engines.block import Engine, Weights, layer_weights
from heptrkx.models.coupling import Coupling, CouplingContext, Half
from heptrkx.models.graph_tensors import GraphTensors

Pair = tuple[Half, Half]  # the half that changes next, and the other


class Stack(NamedTuple):
    coupling: Coupling
    graph: GraphTensors
    engine: Engine

    def run(self, weights: Weights, state: Pair) -> Pair:
        """Apply the couplings that are stacked under `steps/`."""
        for index, layer in enumerate(layer_weights(self.engine, weights, "steps/")):
            state = self.advance(layer, index, state)
        return state

    def advance(self, layer: Weights, index: Any, state: Pair) -> Pair:
        half, other = state
        seen = other._replace(nodes=self.graph.dropout(other.nodes, index))
        return other, self.coupling.forward(self.context(layer), half, seen)[0]

    def context(self, layer: Weights) -> CouplingContext:
        return CouplingContext(layer, self.graph.links, self.engine)
