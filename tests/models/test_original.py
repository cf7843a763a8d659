"""The factored `heptrkx` model against the same architecture on stock graph_nets."""

import numpy as np
import pytest
import tensorflow as tf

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
