"""The fused op against plain TensorFlow. test_builds.py runs this file again on other builds."""

import operator
import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import expit

import heptrkx
from heptrkx.engines.block import BlockOptions, Links, Operands
from heptrkx.engines.fused import FusedEngine
from heptrkx.engines.plain import PlainEngine
from heptrkx.programs import formulas
from heptrkx.programs.running import bfloat16_method
from heptrkx.system import native

pytestmark = pytest.mark.cpu

# Around a register panel (6), a tile (48 or 96) and a task (384). A wave has 16 million floats.
ROWS = st.sampled_from([0, 1, 5, 6, 7, 95, 96, 97, 191, 193, 383, 385, 1537])
WIDTHS = st.sampled_from([1, 3, 7, 8, 15, 16, 17, 32, 33, 34, 64, 70, 128])
SHAPES = st.sampled_from(["random", "sorted", "hub", "loops"])


def links_for(rng, rows, shape):
    n_nodes = int(rng.integers(1, 60))
    receivers, senders = rng.integers(n_nodes, size=(2, rows), dtype=np.int32)
    if shape == "hub":
        receivers[:] = n_nodes - 1
    if shape == "sorted":
        receivers.sort()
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
@example(132_000, 128, 8, "sorted", False, 3)
def test_block(rows, hidden, width, shape, recompute, seed):
    rng = np.random.default_rng(seed)
    links = links_for(rng, rows, shape)
    options, operands = random_block(rng, rows, hidden, width, links)
    found, expected = (
        with_gradients(lambda given, e=engine: e.run(options, given, links), operands, seed)
        for engine in (FusedEngine(recompute), PlainEngine())
    )
    assert_close(found, expected)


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


def in_bfloat16(values):
    return tf.cast(tf.cast(values, tf.bfloat16), tf.float64).numpy()


@settings(max_examples=30)
@given(ROWS, *[st.sampled_from([32, 33, 64, 70, 128])] * 2, st.integers(0, 10_000))
def test_bfloat16_rounds_the_factors_and_nothing_else(rows, depth, width, seed):
    rng = np.random.default_rng(seed)
    left, right, upstream = (
        tf.constant(rng.normal(size=shape), tf.float32)
        for shape in ((rows, depth), (depth, width), (rows, width))
    )
    with tf.GradientTape() as tape:
        tape.watch([left, right])
        (out,) = FusedEngine(precision="bfloat16").project(left, [right])
    found = [out, *tape.gradient(out, [left, right], upstream)]
    left, right, upstream = map(in_bfloat16, (left, right, upstream))
    assert_close(found, [left @ right, upstream @ right.T, left.T @ upstream])


def test_bfloat16_uses_the_instructions_that_this_cpu_has():
    has_them = native.loaded().instructions == "avx512-bf16"
    if "HEPTRKX_KERNEL_FLAGS" not in os.environ:
        assert has_them == ("avx512_bf16" in Path("/proc/cpuinfo").read_text())
    assert bfloat16_method() in (["AMX", "AVX512-BF16"] if has_them else ["emulation"])


@pytest.mark.parametrize(("method", "level"), [("emulation", "WARNING"), ("AMX", "INFO")])
def test_a_run_says_what_multiplies_in_bfloat16(small, monkeypatch, caplog, method, level):
    monkeypatch.setattr("heptrkx.inference.predictor.bfloat16_method", lambda: method)
    heptrkx.train(None, small | {"runtime.precision": "bfloat16", "train.max_steps": 1})
    assert [x.levelname for x in caplog.records if "precision=bfloat16" in x.message] == [level]


def test_fixed_inputs_change_no_other_gradient():
    rng = np.random.default_rng(0)
    block = Operands([values(rng, 99, 9)], *(values(rng, *s) for s in ((9, 8), (8,), (8, 8), (8,))))
    found, expected = (
        with_gradients(lambda given, o=options: FusedEngine().run(o, given, Links((), 0)), block, 0)
        for options in (BlockOptions("silu", "linear", fixed_inputs=x) for x in (True, False))
    )
    assert np.any(expected.pop(1)) and not np.any(found.pop(1))
    assert_close(found, expected)


@pytest.mark.parametrize(
    "step",
    [
        *(operator.add, operator.sub, operator.mul, operator.truediv),
        *(formulas.is_greater, formulas.maximum, formulas.atan2),
        *(
            lambda a, _, name=name: getattr(formulas, name)(a)
            for name in ("sqrt", "rsqrt", "absolute", "sign", "log", "floor", "cos", "sin")
        ),
        *(
            lambda a, _, name=name: getattr(formulas, name)(80 * formulas.sin(a))
            for name in ("exp", "sigmoid", "tanh", "asinh")
        ),
    ],
)
def test_each_step_of_a_formula_is_tensorflows(step):
    rng = np.random.default_rng(0)
    special = [0, 1, -1, 0.5, -0.5, 2.5, -2.5, 2**23 + 1, -3e9, np.inf, -np.inf, np.nan]
    drawn = rng.normal(size=500) * 10.0 ** rng.integers(-8, 8, 500)
    column = tf.constant([*special, *drawn, *rng.uniform(0.99, 1.01, 50)], tf.float32)
    links = Links(tuple(rng.integers(len(column), size=(2, 9000), dtype=np.int32)), len(column))
    found, expected = (
        engine.on_edges(lambda r, s: [step(r[0], s[0]), s[0] * 3], [column], links)
        for engine in (FusedEngine(), PlainEngine())
    )
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=3e-7)


def test_silu_is_right_to_a_few_roundings():
    x = np.append(np.linspace(-20, 20, 100_001), [-1e30, -100, 100, 1e30]).astype(np.float32)
    one, zero = tf.ones([1, 1]), tf.zeros(1)
    block = Operands([tf.constant(x[:, None])], one, zero, one, zero)
    found = FusedEngine().run(BlockOptions("silu", "linear"), block, Links((), 0)).out[:, 0]
    expected = x * expit(x.astype(float))
    assert (np.abs(found - expected) <= 3e-7 * np.abs(x)).all()


@pytest.mark.parametrize("index", [-1, 4, 2**31 - 1])
def test_an_index_out_of_range_is_refused(index):
    links = Links((tf.constant([0, 3]), tf.constant([1, index])), 4)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"edge 1 joins {index} to 3"):
        FusedEngine().sum(tf.ones([2, 3]), links)
    with pytest.raises(tf.errors.InvalidArgumentError, match="out of range for 4 nodes"):
        FusedEngine().on_edges(lambda receiver, _: receiver, [tf.ones(4)], links)
    block = Operands([], tf.ones([0, 3]), tf.ones(3), tf.ones([3, 2]), tf.ones(2))
    with pytest.raises(tf.errors.InvalidArgumentError, match="out of range for 4 nodes"):
        FusedEngine().run(
            BlockOptions("relu", "linear"), block._replace(gathered=[tf.ones([4, 3])] * 2), links
        )


def test_a_wrong_shape_is_refused():
    block = Operands([tf.ones([5, 4])], tf.ones([3, 3]), tf.ones(3), tf.ones([3, 2]), tf.ones(2))
    with pytest.raises(ValueError, match=r"\(3, 3\) and \[4, 3\] are incompatible"):
        FusedEngine().run(BlockOptions("relu", "linear"), block, Links((), 0))
    block = block._replace(w1=tf.ones([4, 3]), addend=[tf.ones([6, 3])])
    with pytest.raises(tf.errors.InvalidArgumentError, match="must hold 15 numbers, not 18"):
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
