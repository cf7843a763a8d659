"""A Horovod loop of your own, on our batches. Any number of ranks gives the same losses:

horovodrun -np 2 python examples/own_loop.py
"""

from typing import Any

import heptrkx
from heptrkx import layers  # before TensorFlow, which then gets our settings

# isort: split
import horovod.tensorflow as hvd
import sonnet as snt
import tensorflow as tf

SETTINGS = {"data.train": "data/sample.h5", "batching.graphs_per_step": 3}

hvd.init()
tf.random.set_seed(0)  # so every rank starts from the same weights
inputs = [layers.GeometricFeatures(heptrkx.Coordinates()), layers.Encoder(32)]
model = snt.Sequential([*inputs, layers.InteractionStep(32), layers.EdgeScorer(32)])
adam = snt.optimizers.Adam(3e-3)


@tf.function(reduce_retracing=True)
def summed(batch: Any) -> list[tf.Tensor]:
    """This rank's weight, and its weighted sums of the loss and of each gradient."""
    with tf.GradientTape() as tape:
        losses = tf.nn.sigmoid_cross_entropy_with_logits(batch.labels, model(batch.graphs))
        loss = tf.reduce_sum(losses * batch.weights)
    return [tf.reduce_sum(batch.weights), loss, *tape.gradient(loss, model.trainable_variables)]


for epoch in range(20):
    for batch in heptrkx.batches(None, SETTINGS, epoch, hvd.rank(), hvd.size()):
        weight, loss, *gradients = hvd.grouped_allreduce(summed(batch), op=hvd.Sum)
        adam.apply([each / weight for each in gradients], model.trainable_variables)
        if hvd.rank() == 0:
            print(f"epoch {epoch}: loss {loss / weight:.7f}", flush=True)
