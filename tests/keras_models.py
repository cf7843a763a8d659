"""Keras 3 models as users write them."""

import keras
import sonnet as snt

from heptrkx import layers


class Net(keras.Model):
    """With one of our layers, which Keras does not know of, and a layer that is frozen."""

    def __init__(self, hidden=8, steps=1, dropout=0.0):
        super().__init__()
        self.frozen = keras.layers.Dense(hidden, activation="gelu")
        self.hop = layers.InteractionStep(hidden)
        self.head = keras.Sequential(
            [
                keras.layers.LayerNormalization(),
                keras.layers.Dropout(dropout),
                keras.layers.Dense(1),
            ]
        )

    def call(self, graph):
        nodes = self.frozen(graph.nodes)
        self.frozen.trainable = False
        return self.head(self.hop(graph.replace(nodes=nodes)).edges)


class WithinSonnet(snt.Module):
    def __init__(self, **_):
        super().__init__()
        self.dense = keras.layers.Dense(1)

    def __call__(self, graph):
        return self.dense(keras.ops.take(graph.nodes, graph.senders, axis=0))
