import numpy as np
import pytest
import tensorflow as tf
from graph_nets.graphs import GraphsTuple

import heptrkx
from heptrkx.layers import GraphCoupling
from heptrkx.planning.ladder import Shape
from tests.models.helpers import batch_of, joined, logits_and_gradients, network_for
from tests.support import random_graph, relative_error

slow = pytest.mark.slow
REVERSIBLE = {"reversible": True, "dropout": 0.2}
AFFINE = {"reversible": True, "coupling": "affine"}


@pytest.mark.parametrize(
    ("engine", "activations", "model"),
    [
        ("fused", "invert", REVERSIBLE),
        ("fused", "invert", AFFINE),
        ("fused", "recompute", {"dropout": 0.2}),
        ("fused", "recompute", {"name": "heptrkx"}),
        pytest.param("tf", "invert", AFFINE, marks=slow),
        pytest.param("tf", "recompute", {"name": "heptrkx"}, marks=slow),
        pytest.param("xla", "invert", REVERSIBLE, marks=slow),
        pytest.param("xla", "recompute", {"dropout": 0.2}, marks=pytest.mark.extended),
    ],
)
def test_gradients_match_keep_at_8_steps(engine, activations, model):
    """With dropout too: a rebuilt step must get the mask that it had."""
    graph = random_graph(1500, 9001)  # three chunks, the last with repeated rows
    model = model | {"steps": 8, "hidden": 16}
    logits, expected = logits_and_gradients(network_for(graph, **model), batch_of(graph))
    batch = batch_of(graph, Shape(1510, 9050) if engine == "xla" else None)
    network = network_for(graph, engine, **model)
    found_logits, found = logits_and_gradients(network, batch, activations, jit=engine == "xla")
    assert relative_error(found_logits[:, :9001], logits) < 1e-5
    assert relative_error(joined(found), joined(expected)) < 1e-4
    if model.get("name") != "heptrkx":  # rounding may tip a ReLU, and with it a small gradient
        assert max(relative_error(found[name], expected[name]) for name in found) < 1e-4


def state(n_nodes, n_edges, width):
    rng = np.random.default_rng(0)
    nodes, edges = (rng.normal(size=(n, width)).astype(np.float32) for n in (n_nodes, n_edges))
    senders, receivers = rng.integers(n_nodes, size=(2, n_edges))
    return GraphsTuple(nodes, edges, receivers, senders, None, [n_nodes], [n_edges])


@pytest.mark.parametrize("coupling", ["additive", "affine"])
def test_inverse_returns_the_input_after_32_steps(coupling):
    start = state(200, 1200, 32)
    layers = [GraphCoupling(32, coupling, seed=seed) for seed in range(32)]
    now, total = start, 0
    for layer in layers:
        now, log_det = layer.forward(now)
        total += log_det
    assert np.abs(now.edges - start.edges).mean() > 1
    for layer in reversed(layers):
        now, log_det = layer.inverse(now)
        total += log_det
    np.testing.assert_allclose(now.nodes, start.nodes, atol=1e-3, rtol=0)
    np.testing.assert_allclose(now.edges, start.edges, atol=1e-3, rtol=0)
    assert abs(total) < 0.01


@pytest.mark.parametrize("coupling", ["additive", "affine"])
def test_log_determinant_matches_the_jacobian(coupling):
    graph, layer = state(3, 5, 6), GraphCoupling(6, coupling, seed=0)
    for variable in layer.trainable_variables:
        if "gain" in variable.name:
            variable.assign(tf.ones_like(variable))
    flat = tf.constant(np.concatenate([graph.nodes, graph.edges]))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(flat)
        out, log_det = layer.forward(graph.replace(nodes=flat[:3], edges=flat[3:]))
        values = tf.unstack(tf.reshape(tf.concat([out.nodes, out.edges], 0), [-1]))
    jacobian = np.array([tape.gradient(value, flat).numpy().ravel() for value in values], float)
    assert float(log_det) == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-3)
    assert (abs(log_det) > 0.05) == (coupling == "affine")


def test_the_affine_scale_is_bounded():
    layer = GraphCoupling(4, "affine", scale_bound=0.3, seed=0)
    for variable in layer.trainable_variables:
        if "shift" in variable.name:
            variable.assign(tf.fill(variable.shape, 1000.0))
    assert float(layer.forward(state(10, 30, 4))[1]) == pytest.approx(0.3 * 40 * 4)


def test_the_layer_refuses_an_odd_width_and_a_wrong_state():
    with pytest.raises(heptrkx.InputError, match="even"):
        GraphCoupling(5)
    with pytest.raises(heptrkx.InputError, match=r"\[rows, 4\]"):
        GraphCoupling(4)(state(3, 5, 6))
