"""The original HEP.TrkX architectures `vary2` and `vary3`, factored.

Every hop reads the encoder's output beside the current state. That half of each first layer is
the same at every hop, so it is computed once and passed along as the blocks' addend.
"""

from collections.abc import Sequence

import numpy as np

from heptrkx.engines.block import BlockOptions, Engine, Operands, Tensor, Weights, at_ends
from heptrkx.event.graph import Signature
from heptrkx.models.graph_tensors import GraphTensors
from heptrkx.models.weights import Arrays, matrix, perceptron
from heptrkx.settings.sections import ModelSettings

_NODE = BlockOptions("relu", "relu")
_EDGE = BlockOptions("relu", "relu", summed=True)


class Original:
    """`vary2`."""

    _widening = 2  # of each perceptron's hidden layer over the state
    _scores_every_hop = True

    def __init__(self, settings: ModelSettings, signature: Signature) -> None:
        assert settings.hidden is not None and settings.steps is not None
        self._width, self._hops, self._signature = settings.hidden, settings.steps, signature

    def initial_weights(self, rng: np.random.Generator) -> Arrays:
        w, hidden = self._width, self._widening * self._width
        node_inputs, edge_inputs = self._signature.node_features, self._signature.edge_features
        node_outputs = self._signature.node_outputs
        head = (w, node_outputs) if node_outputs else (w,)
        return (
            perceptron(rng, "encode_node", (node_inputs, hidden, w), norm=False)
            | perceptron(
                rng, "encode_edge", (edge_inputs, hidden, w), norm=False, receiver=w, sender=w
            )
            | perceptron(rng, "node", (3 * w, hidden, w), norm=False, encoded=3 * w)
            | perceptron(rng, "edge", (w, hidden, w), norm=False, encoded=w, receiver=w, sender=w)
            | {"score/w": matrix(rng, head, w), "score/b": np.zeros(node_outputs or 1, np.float32)}
        )

    def __call__(self, weights: Weights, graph: GraphTensors, engine: Engine) -> Sequence[Tensor]:
        links = graph.links
        nodes = engine.run(_NODE, Operands.of(weights, "encode_node", [graph.nodes]), links).out
        given = [graph.edge_features] if self._signature.edge_features else []
        gathered = at_ends(engine, weights, "encode_edge", nodes)
        encode = Operands.of(weights, "encode_edge", given, gathered=gathered)
        edges, sums, *_ = engine.run(_EDGE, encode, links)

        node_term = engine.project(engine.concat([*sums, nodes]), [weights["node/encoded"]])
        edge_term = engine.project(edges, [weights["edge/encoded"]])
        logits = []
        for hop in range(self._hops):
            seen = graph.dropout(nodes, hop)
            update = Operands.of(weights, "node", [*sums, seen], addend=node_term)
            nodes, _, _, node_term = engine.run(_NODE, update, links)
            last = hop + 1 == self._hops
            scored, on_nodes = last or self._scores_every_hop, self._signature.node_outputs > 0
            if scored and on_nodes:
                (classes,) = engine.project(nodes, [weights["score/w"]])
                logits.append(engine.add_bias(classes, weights["score/b"]))
            gathered = at_ends(engine, weights, "edge", nodes)
            update = Operands.of(
                weights,
                "edge",
                [edges],
                addend=edge_term,
                gathered=gathered,
                head=[weights["score/w"]] if scored and not on_nodes else [],
            )
            options = _EDGE._replace(summed=not last)
            edges, sums, scores, edge_term = engine.run(options, update, links)
            logits += [engine.add_bias(each, weights["score/b"]) for each in scores]
        return logits


class Vary3(Original):
    _widening = 1
    _scores_every_hop = False
