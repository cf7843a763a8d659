import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import heptrkx
from heptrkx.models.dropout import Dropout
from heptrkx.planning.ladder import Shape
from tests.models.helpers import batch_of, joined, logits_and_gradients, network_for
from tests.support import random_graph, relative_error


def test_scores_do_not_change_when_segments_are_turned_across_the_seam(events):
    graph = next(heptrkx.read_graphs(events))
    edge = np.argmax(
        np.abs(np.diff(graph.nodes[[graph.senders, graph.receivers], 1], axis=0)) % 1.9
    )
    middle = graph.nodes[[graph.senders[edge], graph.receivers[edge]], 1].mean()
    nodes = graph.nodes.copy()
    nodes[:, 1] = (nodes[:, 1] - middle) % 2 - 1
    assert abs(nodes[graph.senders[edge], 1] - nodes[graph.receivers[edge], 1]) > 1.9
    network = network_for(graph)
    before, after = (
        network(batch_of(g), "keep", False)[0]
        for g in (graph, dataclasses.replace(graph, nodes=nodes))
    )
    np.testing.assert_allclose(after, before, atol=2e-3)


@pytest.mark.parametrize(
    "model", [{}, {"reversible": True, "coupling": "affine"}, {"name": "heptrkx"}]
)
@pytest.mark.parametrize("spare", [(1, 0), (1, 5000), (40, 7)])
def test_padding_changes_no_logit_or_gradient(model, spare):
    """Padding has r = 0 and dr = 0, and passes through every norm and division."""
    graph = random_graph(30, 100)
    small = {"hidden": 6, "steps": 2, **model}
    logits, gradients = logits_and_gradients(network_for(graph, **small), batch_of(graph))
    padded = batch_of(graph, Shape(30 + spare[0], 100 + spare[1]))
    more, padded_gradients = logits_and_gradients(network_for(graph, "xla", **small), padded)
    assert np.isfinite(more).all()
    assert relative_error(more[:, :100], logits) < 1e-5
    assert relative_error(joined(padded_gradients), joined(gradients)) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["fused", "xla"])
def test_bfloat16_is_close_and_keeps_float32_gradients(engine):
    graph = random_graph(50, 400)
    batch = batch_of(graph, Shape(51, 400) if engine == "xla" else None)
    (exact, gradients), (rough, rough_gradients) = (
        logits_and_gradients(
            network_for(graph, engine, precision, steps=1), batch, jit=engine == "xla"
        )
        for precision in ("float32", "bfloat16")
    )
    assert 1e-4 < relative_error(rough, exact) < 0.05
    assert joined(rough_gradients).dtype == np.float32
    assert relative_error(joined(rough_gradients), joined(gradients)) < 0.05


def test_dropout_drops_its_share_and_depends_on_key_and_layer_alone():
    keys, ones = tf.range(2000, dtype=tf.int32), tf.ones([2000, 16])
    dropout = Dropout(0.25, tf.cast(keys, tf.uint32))
    first, second = dropout(ones, 0).numpy(), dropout(ones, 1).numpy()
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.02)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02
    np.testing.assert_array_equal(Dropout(0.25, dropout.keys[::-1])(ones, 0), first[::-1])
