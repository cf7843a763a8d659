import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

from heptrkx.models.network import read_variables
from heptrkx.settings.sections import TrainSettings
from heptrkx.training.rate import learning_rate
from tests.training.updates import make_update, total

pytestmark = pytest.mark.cpu


@pytest.fixture(params=["tf", "fused"])
def update_of(request):
    """In TensorFlow's ops, and in the native library."""

    def make(variables, **settings):
        return make_update(request.param, dict(zip("ab", variables, strict=True)), **settings)

    return make


def two_variables():
    return [tf.Variable(tf.ones(shape)) for shape in ([2, 3], [4])]


def test_a_value_that_was_read_before_a_step_stays_as_it_was(update_of):
    variables = two_variables()
    before = variables[0].read_value()
    update_of(variables)(total(range(10)), 0.1, 1)
    assert np.all(before == 1) and not np.all(variables[0] == 1)


def test_adam_with_clipping_matches_sonnet(update_of):
    rng = np.random.default_rng(0)
    ours, theirs = two_variables(), two_variables()
    update, reference = update_of(ours, clip_norm=3.0), snt.optimizers.Adam(0.1)
    for step in range(1, 9):
        gradient = rng.normal(size=10).astype(np.float32) * (1e25 if step == 3 else 1)
        figures = update(total(gradient, loss=0.5), 0.1, step)
        norm = np.linalg.norm(gradient.astype(np.float64))
        np.testing.assert_allclose(figures, [0.5, norm, 1], rtol=1e-5)
        gradient *= min(1, 3 / norm)
        reference.apply(
            [tf.constant(gradient[:6].reshape(2, 3)), tf.constant(gradient[6:])], theirs
        )
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)


@pytest.mark.parametrize("bad", [total([np.nan] * 10), total([1e19] * 10), total([1] * 10, np.inf)])
@pytest.mark.parametrize("name", ["adam", "shampoo"])
def test_nothing_changes_from_the_first_step_that_is_not_finite(update_of, bad, name):
    update = update_of(two_variables(), optimiser=name, clip_norm=0, average_steps=5)

    def state():
        return tf.nest.flatten([update.average.saved(), read_variables(update.optimiser.moments)])

    update(total(range(10)), 0.1, 1)
    before = state()
    assert [float(update(each, 0.1, 2)[2]) for each in (bad, total(range(10)))] == [0, 0]
    np.testing.assert_equal(state(), before)


@pytest.mark.parametrize(
    ("settings", "name", "options"),
    [
        (
            {"optimiser": "adamw", "weight_decay": 0.3},
            "AdamW",
            {"weight_decay": 0.3, "epsilon": 1e-8},
        ),
        ({"optimiser": "sgd"}, "SGD", {}),
        ({"optimiser": "sgd", "momentum": 0.9, "weight_decay": 0.3}, "SGD", {"momentum": 0.9}),
        ({"optimiser": "adam", "weight_decay": 0.3}, "Adam", {"epsilon": 1e-8}),
    ],
)
def test_each_optimiser_matches_keras(update_of, settings, name, options):
    import keras

    rng, ours, theirs = np.random.default_rng(0), two_variables(), keras.Variable(np.ones(10, "f"))
    update, reference = update_of(ours, **settings), getattr(keras.optimizers, name)(0.1, **options)
    in_gradient = 0 if name == "AdamW" else settings.get("weight_decay", 0)
    for step in range(1, 9):
        gradient = rng.normal(size=10).astype(np.float32)
        update(total(gradient), 0.1, step)
        reference.apply([gradient + in_gradient * theirs], [theirs])
    np.testing.assert_allclose(np.append(*ours), theirs.numpy(), atol=1e-4)


def test_the_cosine_schedule_warms_up_and_falls_along_half_a_wave():
    settings = TrainSettings(learning_rate=2.0, schedule="cosine")
    rates = [learning_rate(settings, step, 100) for step in range(1, 101)]
    assert rates[:4] == pytest.approx([0.4, 0.8, 1.2, 1.6])
    assert rates[4:] == pytest.approx(1 + np.cos(np.pi * np.arange(96) / 96))


def test_the_linear_schedule_fits_the_run():
    settings = TrainSettings(learning_rate=2.0, schedule="linear")
    rates = [learning_rate(settings, step, 100) for step in range(1, 101)]
    assert rates[:5] == pytest.approx([0.4, 0.8, 1.2, 1.6, 2.0])
    assert (np.diff(rates[4:]) < 0).all()
    assert 0 < rates[-1] < 0.03
    assert learning_rate(settings, 1, 1) == 2.0
