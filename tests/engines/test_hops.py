"""The fused ops of graph convolutions against plain TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from heptrkx.engines.fused import FusedEngine
from heptrkx.engines.op import op_library
from heptrkx.engines.plain import PlainEngine
from tests.engines.test_op import ROWS, SHAPES, WIDTHS, links_for, values

pytestmark = pytest.mark.cpu

SEEDS, HEADS = st.integers(0, 10**6), st.sampled_from([1, 2, 4, 5])


def assert_same(function, given_tensors, rng):
    """In its results and gradients, on both engines. `function` takes the engine first."""
    found = []
    seed = rng.integers(10**6)
    for engine in (FusedEngine(), PlainEngine()):
        with tf.GradientTape() as tape:
            tape.watch(given_tensors)
            outs = list(function(engine, *given_tensors))
        same = np.random.default_rng(seed)
        upstream = [values(same, *out.shape) for out in outs]
        gradients = tape.gradient(outs, given_tensors, upstream, "zero")
        found.append([*outs, *map(tf.convert_to_tensor, gradients)])
    for fused, plain in zip(*found, strict=True):
        scale = max(1, np.abs(plain).max(initial=0))
        np.testing.assert_allclose(fused, plain, atol=2e-5 * scale)


def hops_on(rng, rows, shape, layers):
    links = links_for(rng, rows, shape)
    passed, needed = rng.random((rows, 2)) < 0.7, rng.random(links.n_nodes) < rng.choice([0.1, 1])
    return links, lambda engine: engine.hops(
        links, tf.constant(passed), tf.constant(needed), layers
    )


@given(SEEDS, ROWS, SHAPES, st.integers(1, 3))
@settings(max_examples=30)
def test_trimming_lists_the_same_messages(seed, rows, shape, layers):
    _, hops = hops_on(np.random.default_rng(seed), rows, shape, layers)
    for fused, plain in zip(hops(FusedEngine()), hops(PlainEngine()), strict=True):
        order = np.argsort(plain.to, kind="stable")
        np.testing.assert_array_equal(
            [fused.to, fused.source], np.take([plain.to, plain.source], order, 1)
        )
        for name in ("own", "nodes", "count"):
            np.testing.assert_array_equal(getattr(fused, name), getattr(plain, name))
        np.testing.assert_array_equal(fused.message_counts(), plain.message_counts())


@given(SEEDS, ROWS, SHAPES, WIDTHS, HEADS, st.booleans())
@settings(max_examples=40)
def test_weighted_sums(seed, rows, shape, width, heads, weighs_own):
    links, hops = hops_on(rng := np.random.default_rng(seed), rows, shape, 1)

    def spread(engine, nodes, of_pairs, own):
        (hop,) = hops(engine)
        weights = tf.gather_nd(of_pairs, tf.stack([hop.to, hop.source], axis=1))
        return hop.spread(nodes, weights, hop.of_outputs(own) if weighs_own else None)

    n = links.n_nodes
    assert_same(
        spread, [values(rng, n, width), values(rng, n, n, heads), values(rng, n, heads)], rng
    )


@given(SEEDS, ROWS, SHAPES, HEADS, st.sampled_from([1, 300]))
@settings(max_examples=40)
def test_attention_also_where_an_exponential_would_overflow(seed, rows, shape, heads, scale):
    links, hops = hops_on(rng := np.random.default_rng(seed), rows, shape, 1)
    nodes = values(rng, links.n_nodes, 3)

    def attend(engine, as_target, as_source):
        (hop,) = hops(engine)
        return hop.spread(nodes, *hop.attention(hop.of_outputs(as_target), as_source))

    assert_same(attend, [values(rng, links.n_nodes, heads) * scale for _ in range(2)], rng)


@given(SEEDS, ROWS, st.lists(WIDTHS, min_size=1, max_size=2), WIDTHS, st.booleans())
@settings(max_examples=40)
def test_a_dense_layer(seed, rows, depths, width, has_bias):
    rng = np.random.default_rng(seed)
    tensors = [values(rng, rows, x) for x in depths] + [values(rng, x, width) for x in depths]

    def dense(engine, bias, *flat):
        return [engine.dense(flat[: len(depths)], flat[len(depths) :], bias if has_bias else None)]

    assert_same(dense, [values(rng, width), *tensors], rng)


@pytest.mark.parametrize(
    ("starts", "source", "own", "message"),
    [
        ([0, 2], [0, 3], [0], "out of range for 3 rows"),
        ([0, 2], [0, 1], [-1], "out of range for 3 rows"),
        ([0, 3], [0, 1], [0], "not an index"),
        ([0, 5, 2], [0, 1], [0, 1], "not an index"),
    ],
)
def test_a_bad_index_is_an_error_and_no_crash(starts, source, own, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        op_library().ops.heptrkx_spread(
            starts, source, own, tf.ones([3, 4]), tf.ones([2, 1]), [], outs_parts=2
        )
