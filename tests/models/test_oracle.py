"""The default model, its derived features and its gradient against tests/models/oracle.py."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import heptrkx
from heptrkx.engines.block import Links
from heptrkx.engines.fused import FusedEngine
from heptrkx.engines.plain import PlainEngine
from heptrkx.event.graph import Signature
from heptrkx.models.features import derive
from heptrkx.models.graph_tensors import GraphTensors
from heptrkx.planning.ladder import Shape
from tests.models import oracle
from tests.models.helpers import batch_of, network_for
from tests.support import losses, relative_error, train_with_gradients


def weights_of(network):
    return {name: variable.numpy().astype(float) for name, variable in network.variables.items()}


@pytest.mark.parametrize("engine", [PlainEngine, FusedEngine])
def test_each_derived_feature_on_a_real_event(real_data, engine):
    graph = next(heptrkx.read_graphs(real_data / "trackml-1gev/valid"))
    r, phi, z = graph.coordinates.of(graph.nodes)
    # Below a millimetre of dr the model's guard against dividing by zero starts to show.
    graph = graph.take_edges(np.abs(r[graph.receivers] - r[graph.senders]) > 1)
    assert (np.abs(phi[graph.receivers] - phi[graph.senders]) > np.pi).sum() > 10
    assert (r[graph.receivers] < r[graph.senders]).sum() > 10
    links = Links((graph.receivers, graph.senders), graph.n_nodes)
    signature = Signature(3, 0, graph.coordinates)
    found = derive(GraphTensors(graph.nodes, tf.zeros([0, 0]), links), signature, engine())
    expected = oracle.derived(r, phi, z, graph.senders, graph.receivers)
    for own, theirs in zip(found, expected, strict=True):
        assert own.shape == theirs.shape
        assert max(map(relative_error, own.numpy().T, theirs.T)) < 1e-4


def with_more_features(graph):
    """In mm, with the coordinates among other columns."""
    rng, (r, phi, z) = np.random.default_rng(0), graph.coordinates.of(graph.nodes)
    return dataclasses.replace(
        graph,
        nodes=np.transpose([z, rng.random(len(r)), r, phi]),
        edge_features=rng.random((graph.n_edges, 2)),
        coordinates=heptrkx.Coordinates(2, 3, 0, 1, 1, 1),
    )


VARIANTS = {
    "plain": lambda graph: graph,
    "more features": with_more_features,
    "no coordinates": lambda graph: dataclasses.replace(graph, coordinates=None),
}


@pytest.mark.parametrize("classes", [0, 3], ids=["edges", "nodes"])
@pytest.mark.parametrize("engine", ["tf", "fused", "xla"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_logits(events, variant, engine, classes):
    graph = VARIANTS[variant](next(heptrkx.read_graphs(events)))
    network, rng = network_for(graph, engine, classes=classes), np.random.default_rng(0)
    for variable in network.variables.values():  # biases start at 0 and gains at 1
        variable.assign_add(rng.normal(0, 0.1, variable.shape).astype(np.float32))
    shape = Shape(graph.n_nodes + 3, graph.n_edges + 9) if engine == "xla" else None
    expected = oracle.logits(weights_of(network), graph, on_nodes=bool(classes))
    (found,) = network(batch_of(graph, shape), "keep", False)
    assert relative_error(found[: len(expected)], expected) < 1e-4


def test_the_trainers_gradient_is_the_slope_of_the_oracles_loss(small, events):
    """All ways of running share the loss and its division, so the invariant cannot check those."""
    small |= {"batching.graphs_per_step": 7, "train.max_steps": 1, "train.true_edge_weight": 3}
    summary = train_with_gradients(small)
    graphs = list(map(oracle.outwards, heptrkx.read_graphs(events)))
    first = weights_of(network_for(graphs[0], hidden=8, steps=2))
    assert losses(summary["dir"]) == [pytest.approx(oracle.mean_loss(first, graphs, 3), rel=1e-5)]
    sizes = [value.size for value in first.values()]
    gradients = np.split(np.array(summary["gradients"][0]), np.cumsum(sizes)[:-1])
    for (name, value), gradient in zip(first.items(), gradients, strict=True):
        direction = np.random.default_rng(0).normal(size=value.shape)
        up, down = (
            oracle.mean_loss(first | {name: value + step * direction}, graphs, 3)
            for step in (1e-6, -1e-6)
        )
        slope = pytest.approx((up - down) / 2e-6, abs=1e-3 * np.linalg.norm(gradient))
        assert gradient @ direction.ravel() == slope, name
