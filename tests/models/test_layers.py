"""`heptrkx.layers`, and Keras models."""

import random

import numpy as np
import pytest
import tensorflow as tf
from graph_nets import utils_tf

import heptrkx
from examples.own_model import Net
from heptrkx import layers
from heptrkx.engines.block import Links
from heptrkx.engines.plain import PlainEngine
from heptrkx.event.graph import Signature
from heptrkx.models.architecture import BuiltInModel
from heptrkx.models.graph_tensors import GraphTensors
from heptrkx.models.surroundings import surrounded_by
from heptrkx.settings.sections import ModelSettings
from tests.support import last_checkpoint, losses, random_graph, relative_error, train_until

pytestmark = pytest.mark.cpu


def graphs_tuple(width=3, edge_width=1):
    graph, rng = random_graph(40, 150), np.random.default_rng(0)
    nodes = graph.nodes if width == 3 else rng.normal(size=(40, width)).astype("f")
    arrays = {"nodes": nodes, "edges": rng.normal(size=(150, edge_width)).astype("f")}
    arrays |= {"senders": graph.senders, "receivers": graph.receivers}
    return utils_tf.data_dicts_to_graphs_tuple([arrays])


def test_the_example_is_the_default_model():
    signature = Signature(3, 0, heptrkx.Coordinates(), standard_units=True, turns_edges=True)
    built_in = BuiltInModel(ModelSettings(hidden=8, steps=2), signature)
    weights, graph, net = (
        built_in.initial_weights(np.random.default_rng(0)),
        graphs_tuple(),
        Net(8, 2),
    )
    with surrounded_by(PlainEngine(), signature):
        net(graph)
        _, encoder, *hops = net.body._layers
        own = {f"encode_{k}": v for k, v in encoder._variables.items()} | net.score._variables
        for name, variable in own.items():
            variable.assign(weights[name])
        for at, hop in enumerate(hops):
            for name, variable in hop._variables.items():
                variable.assign(weights[f"steps/{name}"][at])
        found = net(graph)
    tensors = GraphTensors(
        graph.nodes, tf.zeros([0, 0]), Links((graph.receivers, graph.senders), 40)
    )
    constants = {name: tf.constant(value) for name, value in weights.items()}
    assert relative_error(found, built_in(constants, tensors, PlainEngine())[-1]) < 1e-6
    assert sum(x.numpy().size for x in net.variables) == sum(x.size for x in weights.values())


@pytest.mark.parametrize(
    ("layer", "widths"),
    [
        (lambda: layers.InteractionStep(8), (8, 8)),
        (lambda: layers.InteractionStep(5), (3, 1)),
        (lambda: layers.GraphCoupling(8, "affine", seed=0), (8, 8)),
    ],
)
def test_outside_a_run_a_layer_is_fused_unless_it_is_compiled(layer, widths):
    layer, graph = layer(), graphs_tuple(*widths)

    def gradients(nodes):
        with tf.GradientTape() as tape:
            tape.watch(nodes)
            out = layer(graph.replace(nodes=nodes))
            loss = tf.reduce_sum(tf.sin(out.nodes)) + tf.reduce_sum(tf.sin(out.edges))
        return tape.gradient(loss, [nodes, *layer.trainable_variables])

    plain, compiled = tf.function(gradients), tf.function(gradients, jit_compile=True)
    ops = {op.type for op in plain.get_concrete_function(graph.nodes).graph.get_operations()}
    assert "HeptrkxProgram" in ops and "MatMul" not in ops
    assert max(map(relative_error, plain(graph.nodes), compiled(graph.nodes))) < 1e-4


def test_mistakes_are_named():
    step = layers.InteractionStep(4)
    step(graphs_tuple())
    for call, message in (
        (lambda: step(graphs_tuple(5)), r"first called with .* \(3, 1\), and now with \(5, 1\)"),
        (lambda: step(graphs_tuple().replace(edges=None)), "edges are None"),
        (lambda: layers.GeometricFeatures()(graphs_tuple()), r"give it heptrkx\.Coordinates"),
        (lambda: layers.Encoder(0), "hidden is 0"),
    ):
        with pytest.raises(heptrkx.InputError, match=message):
            call()


@pytest.mark.slow
def test_a_keras_model_trains_all_but_what_is_frozen_and_resumes_to_the_bit(
    small, tmp_path, monkeypatch
):
    small |= {"model.name": "tests.keras_models:Net", "model.options": {"dropout": 0.3}}
    expected = losses(heptrkx.train(None, small | {"output.dir": tmp_path / "straight"})["dir"])
    early = last_checkpoint(train_until(2, small, monkeypatch)["dir"])
    late = last_checkpoint(run := heptrkx.train(None, small)["dir"])
    assert losses(run) == expected
    moved = {name for name in late if not np.array_equal(early[name], late[name])}
    assert not moved & {"weights/0/kernel", "weights/1/bias"}
    assert {"weights/5/kernel", "weights/8/unlisted"} <= moved  # of Keras's layer, and of ours


def test_a_keras_layer_within_a_sonnet_module_is_trained(small):
    before = random.getstate()
    summary = heptrkx.train(None, small | {"model.name": "tests.keras_models:WithinSonnet"})
    assert random.getstate() == before  # the caller's, though it seeds Keras's layers
    assert summary["parameters"] == 4
    assert last_checkpoint(summary["dir"])["weights/1/unlisted"].any()  # the bias starts at 0
