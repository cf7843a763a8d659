import pytest

from tests.support import launch

pytestmark = pytest.mark.extended

KERAS_AFTERWARDS = """
import gc, sys
from heptrkx.system.tensorflow_setup import import_tensorflow
import_tensorflow()
assert "keras" not in sys.modules and gc.isenabled()
import tensorflow as tf
from tensorflow.keras import layers
layer = layers.Dense(1, kernel_initializer="ones")
with tf.GradientTape() as tape:
    loss = layer(tf.ones([1, 1]))
tf.keras.optimizers.SGD(0.25).apply(tape.gradient(loss, layer.weights), layer.weights)
assert layer.kernel.numpy() == 0.75
"""


def test_the_quick_import_leaves_keras_for_its_first_use():
    statuses, output = launch([], ["-c", KERAS_AFTERWARDS])
    assert statuses == [0], output
