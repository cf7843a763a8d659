"""The fused op against plain TensorFlow. test_builds.py runs this file again on other builds."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from heptrkx.engines.block import BlockOptions, Links, Operands, Results
from heptrkx.engines.fused import FusedEngine
from heptrkx.engines.plain import PlainEngine

pytestmark = pytest.mark.cpu

# Around a register panel (6), a tile (96), a task (384) and a wave (12,288).
ROWS = st.sampled_from([0, 1, 5, 6, 7, 95, 96, 97, 191, 193, 383, 385, 1537])
WIDTHS = st.sampled_from([1, 3, 7, 8, 15, 16, 17, 32, 33, 34, 64, 70, 128])
SHAPES = st.sampled_from(["random", "hub", "loops"])


def links_for(rng, rows, shape):
    n_nodes = int(rng.integers(1, 60))
    receivers, senders = rng.integers(n_nodes, size=(2, rows), dtype=np.int32)
    if shape == "hub":
        receivers[:] = n_nodes - 1
    ends = receivers, receivers if shape == "loops" else senders
    return Links(tuple(map(tf.constant, ends)), n_nodes)


def values(rng, *shape, dead=0.0):
    """Multiples of 1/8, so that sums are exact and no ReLU tips over by rounding."""
    drawn = rng.integers(-4, 5, shape) / 8
    return tf.constant(drawn * (rng.random(shape[-1:]) >= dead), tf.float32)


def random_block(rng, rows, hidden, width, links):
    finish = str(rng.choice(["relu", "linear", "norm"] if width > 2 else ["relu", "linear"]))
    activation = "relu" if finish == "relu" else str(rng.choice(["relu", "silu"]))
    merge = "none" if finish == "relu" else rng.choice(["none", "residual", "base"])
    widths = [width] * (merge == "residual") + rng.choice([2, 9, 32, 64], rng.integers(3)).tolist()

    def maybe(*tensors, always=False):
        return list(tensors) if always or rng.random() < 0.6 else []

    operands = Operands(
        inputs=[values(rng, rows, each, dead=rng.choice([0, 0.5])) for each in widths],
        w1=values(rng, sum(widths), hidden),
        b1=values(rng, hidden) - 4 * (rng.random(hidden) < 0.4),
        w2=values(rng, hidden, width),
        b2=values(rng, width) + tf.range(width, dtype=tf.float32) / 8 * (finish == "norm"),
        norm=[values(rng, width), values(rng, width)] * (finish == "norm"),
        head=maybe(values(rng, width)) * (finish == "relu"),
        addend=maybe(values(rng, rows, hidden)),
        gathered=maybe(*(values(rng, links.n_nodes, hidden) for _ in "rs"), always=not widths),
        base=[values(rng, rows, width)] * (merge == "base"),
    )
    return BlockOptions(
        activation, finish, bool(merge == "residual"), bool(rng.integers(2))
    ), operands


def with_gradients(function, arguments, seed):
    sources, rng = tf.nest.flatten(arguments), np.random.default_rng(seed)
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs = tf.nest.flatten(function(arguments))
    upstream = [values(rng, *output.shape) for output in outputs]
    return [*outputs, *tape.gradient(outputs, sources, upstream, "zero")]


def assert_close(found, expected):
    for one, other in zip(*map(tf.nest.flatten, (found, expected)), strict=True):
        assert one.shape == other.shape
        np.testing.assert_allclose(one, other, atol=1e-4 * np.abs(other).max(initial=1), rtol=0)


@settings(max_examples=120)
@given(ROWS, WIDTHS, WIDTHS, SHAPES, st.booleans(), st.integers(0, 10_000))
@example(12_289, 17, 9, "random", False, 1)
@example(30_000, 32, 32, "hub", True, 2)
def test_block(rows, hidden, width, shape, recompute, seed):
    rng = np.random.default_rng(seed)
    links = links_for(rng, rows, shape)
    options, operands = random_block(rng, rows, hidden, width, links)
    found, expected = (
        with_gradients(lambda given, e=engine: e.run(options, given, links), operands, seed)
        for engine in (FusedEngine(recompute), PlainEngine())
    )
    assert_close(found, expected)
    if operands.base:
        out = PlainEngine().run(options, operands, links).out
        d_sums = [values(rng, links.n_nodes, width) for _ in "rs"]
        upstream = Results(values(rng, rows, width), d_sums)
        found, expected = (
            engine.rewind(options, operands._replace(base=[out]), links, upstream)
            for engine in (FusedEngine(True), PlainEngine(True, chunk_rows=1000))
        )
        assert_close(found, expected)
        assert_close(found[0], operands.base[0])


@settings(max_examples=50)
@given(ROWS, WIDTHS, st.lists(WIDTHS, min_size=1, max_size=2), SHAPES, st.integers(0, 10_000))
def test_projections_and_sums(rows, depth, widths, shape, seed):
    rng = np.random.default_rng(seed)
    links = links_for(rng, rows, shape)
    arguments = values(rng, rows, depth, dead=seed % 2 / 2), [values(rng, depth, w) for w in widths]
    found, expected = (
        with_gradients(lambda a, e=engine: (e.project(*a), e.sum(a[0], links)), arguments, seed)
        for engine in (FusedEngine(), PlainEngine())
    )
    assert_close(found, expected)


@pytest.mark.parametrize("index", [-1, 4, 2**31 - 1])
def test_an_index_out_of_range_is_refused(index):
    links = Links((tf.constant([0, 3]), tf.constant([1, index])), 4)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"edge 1 joins {index} to 3"):
        FusedEngine().sum(tf.ones([2, 3]), links)
    block = Operands([], tf.ones([0, 3]), tf.ones(3), tf.ones([3, 2]), tf.ones(2))
    with pytest.raises(tf.errors.InvalidArgumentError, match="out of range for 4 nodes"):
        FusedEngine().run(
            BlockOptions("relu", "linear"), block._replace(gathered=[tf.ones([4, 3])] * 2), links
        )


def test_a_wrong_shape_is_refused():
    block = Operands([tf.ones([5, 4])], tf.ones([3, 3]), tf.ones(3), tf.ones([3, 2]), tf.ones(2))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"w1 must have shape \[4,3\]"):
        FusedEngine().run(BlockOptions("relu", "linear"), block, Links((), 0))


@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_nan_is_not_swallowed(activation):
    inputs = np.zeros((2, 64), np.float32)
    inputs[1, 40] = np.nan
    block = Operands(
        [tf.constant(inputs)], tf.ones([64, 64]), tf.zeros(64), tf.ones([64, 2]), tf.ones(2)
    )
    out = FusedEngine().run(BlockOptions(activation, "linear"), block, Links((), 0)).out
    assert np.isnan(out).tolist() == [[False, False], [True, True]]
