import numpy as np
import tensorflow as tf

from heptrkx.event.graph import Signature
from heptrkx.inference.losses import weighted_loss
from heptrkx.loading.batch import Layout, assemble
from heptrkx.loading.subgraph import Subgraph
from heptrkx.models.network import build_network
from heptrkx.planning.execution import Execution
from heptrkx.settings.loading import load_config, with_defaults
from heptrkx.specs.engines import ENGINES
from heptrkx.tasks.task import make_task


def widths(graph):
    return graph.nodes.shape[1], 0 if graph.edge_features is None else graph.edge_features.shape[1]


def network_for(graph, engine="tf", precision="float32", classes=0, **model):
    settings = with_defaults(load_config({"model": model})).model
    signature = Signature(*widths(graph), graph.coordinates, classes)
    return build_network(settings, signature, Execution(ENGINES[engine], precision), seed=0)


def batch_of(graph, shape=None):
    keys = np.random.default_rng(0).integers(2**32, size=graph.n_nodes)
    subgraph = Subgraph(graph, graph.labels, 1.0 + graph.labels, keys)
    batch = assemble([subgraph], Layout(*widths(graph), 1), shape)
    return tf.nest.map_structure(tf.constant, batch)


def logits_and_gradients(network, batch, activations="keep", jit=False):
    @tf.function(jit_compile=jit, autograph=False)
    def run(batch):
        with tf.GradientTape() as tape:
            logits = network(batch, activations, training=True)
            task = make_task(load_config({"model.task": "node" if logits[0].ndim == 2 else "edge"}))
            loss = weighted_loss(task.loss, logits, batch)
        return tf.stack(logits), tape.gradient(
            loss, network.variables, unconnected_gradients="zero"
        )

    return tf.nest.map_structure(np.array, run(batch))


def joined(gradients):
    return np.concatenate([gradients[name].ravel() for name in sorted(gradients)])
