import numpy as np
import pytest
import tensorflow as tf

import heptrkx
from heptrkx.training.flat import FlatWeights
from heptrkx.training.shampoo import blocks_of, inverse_roots
from tests.support import relative_error, small_run
from tests.training.updates import make_update, total

pytestmark = pytest.mark.cpu

SHAPES = {"tall": (40, 5), "bias": (5,), "steps/w": (2, 3, 33), "steps/b": (2, 33), "head": (5, 1)}


def variables():
    return {name: tf.Variable(tf.ones(shape)) for name, shape in SHAPES.items()}


def exact_root(factor):
    values, vectors = np.linalg.eigh(factor / np.trace(factor) + 3e-4 * np.eye(len(factor)))
    return vectors / np.sqrt(values) @ vectors.T


def test_blocks_cover_each_matrix_once_and_no_vector():
    weights = FlatWeights(variables())
    blocks, counts = blocks_of(weights.matrices()), np.zeros(weights.size)
    for first, stride, rows, columns in blocks:
        counts[first + stride * np.arange(rows)[:, None] + np.arange(columns)] += 1
    covered = {name: set(x.ravel()) for name, x in weights.named(counts).items()}
    assert covered == {"tall": {1}, "bias": {0}, "steps/w": {1}, "steps/b": {0}, "head": {0}}
    assert blocks[:, 2:].tolist() == [[20, 5]] * 2 + [[3, 16], [3, 17]] * 2


@pytest.mark.parametrize("rank", [1, 4, 200])
@pytest.mark.parametrize("scale", [1e-10, 1e12])
def test_inverse_roots_are_close_in_every_direction(rank, scale):
    samples = np.random.default_rng(0).normal(size=(rank, 32)) * np.geomspace(1, 1e-3, 32) * scale
    factor = samples.T @ samples
    found = inverse_roots(tf.constant(factor[None], tf.float32)).numpy()[0]
    ratios = np.linalg.eigvals(found @ np.linalg.inv(exact_root(factor))).real
    assert ratios.min() > 0.89 and ratios.max() < 1.01


def test_a_first_step_is_the_whitened_gradient_at_the_size_of_the_rate():
    gradient = np.random.default_rng(0).normal(size=(32, 32)) * np.geomspace(1, 0.1, 32)
    weights = {"w": tf.Variable(tf.zeros([32, 32]))}
    make_update("fused", weights, optimiser="shampoo")(total(gradient.ravel()), 0.02, 1)
    direction = exact_root(gradient @ gradient.T) @ gradient @ exact_root(gradient.T @ gradient)
    assert relative_error(weights["w"].numpy(), -0.02 * direction / direction.std()) < 0.15
    assert np.sqrt(np.mean(weights["w"] ** 2)) == pytest.approx(0.02, rel=1e-4)


def test_every_engine_takes_the_same_steps():
    ends = []
    for engine in ("tf", "xla", "fused"):
        rng, own = np.random.default_rng(0), variables()
        update = make_update(engine, own, optimiser="shampoo", weight_decay=0.1, clip_norm=0.01)
        for step in range(1, 21):
            gradient = rng.normal(size=update.parameters) * (step != 2)
            update(total(gradient, weight=0.0 if step == 5 else 4.0), 0.01, step)
        ends.append(FlatWeights(own).read().numpy() - 1)
    assert np.abs(ends[0]).mean() > 0.02
    assert max(relative_error(each, ends[0]) for each in ends[1:]) < 1e-4


@pytest.mark.parametrize("engine", ["tf", "fused"])
@pytest.mark.parametrize(("size", "is_sound"), [(0, 1), (1e-30, 1), (9e11, 1), (2e12, 0)])
def test_no_gradient_leaves_weights_that_are_not_finite(engine, size, is_sound):
    update = make_update(engine, own := variables(), optimiser="shampoo", clip_norm=0)
    signs = np.random.default_rng(0).choice([-1, 1], (6, update.parameters))
    for step, gradient in enumerate([np.ones(update.parameters), *signs], 1):
        assert update(total(gradient * size), 0.01, step)[2] == is_sound
    assert np.isfinite(FlatWeights(own).read()).all()


def test_it_learns_more_than_adam_from_the_same_steps(events, tmp_path):
    def loss(name, more):
        own = {"train.max_steps": 80, "model.hidden": 16} | more
        return heptrkx.train(None, small_run(events, tmp_path / name) | own)["valid"]["loss"]

    assert loss("shampoo", {"train.optimiser": "shampoo"}) < 0.8 * loss(
        "adam", {"train.optimiser": "adam"}
    )
