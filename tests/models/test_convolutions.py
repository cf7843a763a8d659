"""Each layer against its formula in dense matrices, and trimming against the whole graph."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

from heptrkx.loading.batch import Layout, assemble
from heptrkx.loading.subgraph import Subgraph
from heptrkx.planning.ladder import Shape
from tests.models.helpers import joined, logits_and_gradients, network_for
from tests.support import random_graph, relative_error

pytestmark = pytest.mark.cpu

GRAPH = random_graph(30, 45, coordinates=None)
CLASSES = np.arange(30) % 3


def dense_layer(name, w, x):
    links = np.zeros((30, 30))
    np.add.at(links, (GRAPH.receivers, GRAPH.senders), 1)
    links += links.T
    looped = links + np.eye(30)
    if name == "gcn":
        norm = looped.sum(axis=1) ** -0.5
        return norm[:, None] * looped * norm @ x @ w["w"]
    if name == "sage":
        return x @ w["own"] + links / np.maximum(links.sum(axis=1), 1)[:, None] @ x @ w["w"]
    heads = []
    for values, to, source in zip(
        np.split(x @ w["w"], 4, axis=1), w["to"], w["source"], strict=True
    ):
        scores = (values @ to)[:, None] + values @ source
        with np.errstate(divide="ignore"):
            heads.append(
                softmax(np.maximum(scores, 0.2 * scores) + np.log(looped), axis=1) @ values
            )
    return np.hstack(heads)


def results(name, engine, owned, activations="keep"):
    network = network_for(GRAPH, engine, name=name, hidden=8, steps=2, classes=3)
    subgraph = Subgraph(GRAPH, CLASSES, 1.0 * owned, np.zeros(30), owned)
    batch = assemble(
        [subgraph], Layout(3, 0, 1, True, True), Shape(33, 50) if engine == "xla" else None
    )
    batch = tf.nest.map_structure(tf.constant, batch)
    logits, gradients = logits_and_gradients(network, batch, activations)
    return network, logits[0, :30][owned], joined(gradients)


@pytest.mark.parametrize("name", ["gcn", "sage", "gat"])
def test_logits_follow_the_formula_and_trimming_changes_no_gradient(name):
    owned = np.arange(30) < 4
    network, logits, gradients = results(name, "tf", owned)
    weights, x = {k: v.numpy() for k, v in network.variables.items()}, GRAPH.nodes
    for layer in ("layer0/", "layer1/"):
        own = {k.removeprefix(layer): v for k, v in weights.items()}
        x = np.maximum(dense_layer(name, own, x) + own["b"], 0)
    np.testing.assert_allclose(logits, (x @ weights["classify/w"])[owned], atol=1e-5)
    _, padded_logits, expected = results(name, "xla", owned)
    np.testing.assert_allclose(padded_logits, logits, atol=1e-5)
    assert relative_error(gradients, expected) < 1e-5
    for activations in ("keep", "recompute"):
        _, fused_logits, fused = results(name, "fused", owned, activations)
        np.testing.assert_allclose(fused_logits, logits, atol=1e-5)
        assert relative_error(fused, expected) < 1e-5
