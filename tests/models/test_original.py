"""The original's models, factored, against the same architectures on stock graph_nets."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from graph_nets import modules, utils_tf

import heptrkx
from benchmarks.stock_model import StockModel, graphs_tuple
from benchmarks.weights import unfactored
from heptrkx.planning.ladder import Shape
from tests.models.helpers import batch_of, logits_and_gradients, network_for
from tests.support import relative_error


@pytest.mark.parametrize("engine", ["tf", "fused", pytest.param("xla", marks=pytest.mark.slow)])
def test_logits_and_gradients_match_stock_graph_nets(events, engine):
    graph = next(heptrkx.read_graphs(events))
    network = network_for(graph, engine, name="heptrkx")
    rng = np.random.default_rng(0)
    for variable in network.variables.values():  # biases start at zero, which would hide them
        variable.assign_add(rng.normal(0, 0.01, variable.shape).astype(np.float32))
    shape = Shape(graph.n_nodes + 9, graph.n_edges + 50) if engine == "xla" else None
    logits, gradients = logits_and_gradients(network, batch_of(graph, shape), jit=engine == "xla")

    stock = StockModel()
    stock(graphs_tuple(graph))
    variables = stock.named_variables()
    for name, value in unfactored({k: v.numpy() for k, v in network.variables.items()}).items():
        variables[name].assign(value)
    labels = graph.labels.astype(np.float32)
    with tf.GradientTape() as tape:
        expected = stock(graphs_tuple(graph))
        each = [tf.nn.sigmoid_cross_entropy_with_logits(labels, z) * (1 + labels) for z in expected]
        loss = tf.reduce_sum(each) / 8

    assert sum(np.size(v) for v in gradients.values()) == 132_289
    assert len(variables) == len(stock.trainable_variables)
    assert relative_error(logits[:, : graph.n_edges], expected) < 1e-5
    for name, gradient in tape.gradient(loss, variables).items():
        assert relative_error(unfactored(gradients)[name], gradient) < 1e-4, name


def perturbed_network(graph, engine, name):
    network, rng = network_for(graph, engine, name=name, steps=3), np.random.default_rng(0)
    for variable in network.variables.values():
        variable.assign_add(rng.normal(0, 0.01, variable.shape).astype(np.float32))
    return network, {key: value.numpy() for key, value in network.variables.items()}


@pytest.mark.parametrize("engine", ["tf", "fused"])
def test_vary3_is_128_wide_in_both_layers_and_scores_its_last_hop_only(events, engine):
    graph = next(heptrkx.read_graphs(events))
    network, weights = perturbed_network(graph, engine, "vary3")
    stock = StockModel(128, steps=3, widening=1)
    stock(graphs_tuple(graph))
    for name, value in unfactored(weights).items():
        stock.named_variables()[name].assign(value)
    (logits,) = network(batch_of(graph), "keep", False)
    assert relative_error(logits, stock(graphs_tuple(graph))[-1]) < 1e-5


@pytest.mark.parametrize("engine", ["tf", "fused"])
def test_the_default_architecture_matches_stock_graph_nets(events, engine):
    graph = next(heptrkx.read_graphs(events))
    network, w = perturbed_network(graph, engine, "heptrkx-default")
    w["edge/w1"] = np.vstack([w["edge/w1"], w["edge/receiver"], w["edge/sender"]])

    def perceptron(name):
        def apply(x):
            for part, layer in itertools.product((name, f"{name}/upper"), "12"):
                assert w[f"{part}/w{layer}"].shape[1] == 256
                x = tf.nn.relu(x @ w[f"{part}/w{layer}"] + w[f"{part}/b{layer}"])
            return x

        return lambda: apply

    encode = modules.GraphIndependent(perceptron("encode_edge"), perceptron("encode_node"))
    core = modules.InteractionNetwork(perceptron("edge"), perceptron("node"))
    first = state = encode(graphs_tuple(graph))
    for logits in network(batch_of(graph), "keep", False):
        state = core(utils_tf.concat([first, state], axis=1))
        expected = perceptron("decode")()(state.edges) @ w["score/w"] + w["score/b"]
        assert relative_error(logits, expected[:, 0]) < 1e-4
