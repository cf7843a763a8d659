import numpy as np
import tensorflow as tf

from heptrkx.graph import Inputs
from heptrkx.inference.batch_function import weighted_loss
from heptrkx.loading.batch import Layout, Part, assemble
from heptrkx.models.network import Execution, build_network
from heptrkx.settings.loading import load_config, with_model_defaults


def network_for(graph, engine="tf", precision="float32", classes=0, **model):
    settings = with_model_defaults(load_config({"model": model})).model
    inputs = Inputs(graph.nodes.shape[1], 0, graph.coordinates, classes)
    return build_network(settings, inputs, Execution(engine, precision), seed=0)


def batch_of(graph, shape=None):
    keys = np.random.default_rng(0).integers(2**32, size=graph.n_nodes)
    part = Part(graph, graph.labels, 1.0 + graph.labels, keys)
    batch = assemble([part], Layout(graph.nodes.shape[1], 0, 1), shape)
    return tf.nest.map_structure(tf.constant, batch)


def logits_and_gradients(network, batch, activations="keep", jit=False):
    @tf.function(jit_compile=jit, autograph=False)
    def run(batch):
        with tf.GradientTape() as tape:
            logits = network(batch, activations, training=True)
            loss = weighted_loss(logits, batch)
        return tf.stack(logits), tape.gradient(
            loss, network.variables, unconnected_gradients="zero"
        )

    return tf.nest.map_structure(np.array, run(batch))


def joined(gradients):
    return np.concatenate([gradients[name].ravel() for name in sorted(gradients)])
