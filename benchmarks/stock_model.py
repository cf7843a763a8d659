"""The original architecture on stock graph_nets blocks: the tests' oracle and a baseline."""

import sonnet as snt
import tensorflow as tf
from graph_nets import blocks, graphs, utils_tf

from heptrkx.event.graph import EventGraph


class StockModel(snt.Module):
    def __init__(self, hidden: int = 64, steps: int = 8, widening: int = 2) -> None:
        super().__init__()
        self._steps = steps
        self.mlps = {
            name: snt.nets.MLP([widening * hidden, hidden], activate_final=True, name=name)
            for name in ("encode_node", "encode_edge", "node", "edge")
        }
        self.score = snt.Linear(1)
        self._encode_node = blocks.NodeBlock(
            lambda: self.mlps["encode_node"], use_received_edges=False, use_globals=False
        )
        self._encode_edge = blocks.EdgeBlock(
            lambda: self.mlps["encode_edge"], use_edges=False, use_globals=False
        )
        self._node = blocks.NodeBlock(
            lambda: self.mlps["node"], use_sent_edges=True, use_globals=False
        )
        self._edge = blocks.EdgeBlock(lambda: self.mlps["edge"], use_globals=False)

    def __call__(self, graph: graphs.GraphsTuple) -> list[tf.Tensor]:
        encoded = state = self._encode_edge(self._encode_node(graph))
        logits = []
        for _ in range(self._steps):
            joined = utils_tf.concat([encoded, state], axis=1)
            state = self._edge(self._node(joined))
            logits.append(self.score(state.edges)[:, 0])
        return logits

    def named_variables(self) -> dict[str, tf.Variable]:
        """Under the names that `unfactored` gives."""
        named = {"score/w": self.score.w, "score/b": self.score.b}
        for name, mlp in self.mlps.items():
            layers = [module for module in mlp.submodules if isinstance(module, snt.Linear)]
            for number, layer in enumerate(layers, 1):
                named |= {f"{name}/w{number}": layer.w, f"{name}/b{number}": layer.b}
        return named


def graphs_tuple(graph: EventGraph) -> graphs.GraphsTuple:
    return graphs.GraphsTuple(
        nodes=tf.constant(graph.nodes),
        edges=tf.zeros([graph.n_edges, 1]),
        senders=tf.constant(graph.senders),
        receivers=tf.constant(graph.receivers),
        globals=tf.zeros([1, 1]),
        n_node=tf.constant([graph.n_nodes]),
        n_edge=tf.constant([graph.n_edges]),
    )
