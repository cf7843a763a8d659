import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

from heptrkx.settings.sections import TrainSettings
from heptrkx.training.optimiser import Adam, learning_rate


def test_adam_with_clipping_matches_sonnet():
    rng = np.random.default_rng(0)
    ours, theirs = ([tf.Variable(tf.ones(shape)) for shape in ([2, 3], [4])] for _ in range(2))
    adam, reference = Adam(ours, clip_norm=3.0), snt.optimizers.Adam(0.1)
    for step in range(1, 9):
        gradient = rng.normal(size=10).astype(np.float32)
        adam.apply(gradient, 0.1, step)
        parts = [tf.constant(gradient[:6].reshape(2, 3)), tf.constant(gradient[6:])]
        reference.apply(tf.clip_by_global_norm(parts, 3.0)[0], theirs)
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)


def test_the_linear_schedule_fits_the_run():
    settings = TrainSettings(learning_rate=2.0, schedule="linear")
    rates = [learning_rate(settings, step, 100) for step in range(1, 101)]
    assert rates[:5] == pytest.approx([0.4, 0.8, 1.2, 1.6, 2.0])
    assert (np.diff(rates[4:]) < 0).all()
    assert 0 < rates[-1] < 0.03
    assert learning_rate(settings, 1, 1) == 2.0
