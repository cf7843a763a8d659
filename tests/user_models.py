"""Modules as users write them, loaded by import path."""

import os
import signal
import time
from typing import ClassVar

import sonnet as snt
import tensorflow as tf
from graph_nets import modules

import heptrkx
from heptrkx import layers
from heptrkx.system.launch import detect


class Awkward(snt.Module):
    """Has a variable that gets no gradient, and one whose gradient is sparse."""

    def __init__(self, hidden=4, steps=1):
        super().__init__()
        self.unused = tf.Variable(tf.ones(3), name="unused")
        self.embedding = snt.Embed(5, hidden)
        self.network = modules.GraphNetwork(*[lambda: snt.nets.MLP([hidden, hidden])] * 3)
        self.score, self.steps = snt.Linear(1), steps

    def __call__(self, graph):
        ring = tf.cast(graph.nodes[:, 0] * 20, tf.int32) % 5
        graph = graph.replace(nodes=tf.concat([graph.nodes, self.embedding(ring)], 1))
        graph = self.network(graph)
        return graph.replace(edges=self.score(graph.edges))


class Linear(snt.Module):
    def __init__(self, outputs=1, **_):
        super().__init__()
        self.score = snt.Linear(outputs)

    def __call__(self, graph):
        return self.score(tf.gather(graph.nodes, graph.senders))


class NodeLinear(snt.Module):
    def __init__(self, classes, **_):
        super().__init__()
        self.classify = snt.Linear(classes)

    def __call__(self, graph):
        return graph.replace(nodes=self.classify(graph.nodes))


class Fails(Linear):
    """On one rank, dies, raises, hangs or freezes on its fourth event."""

    def __init__(self, how, rank=1, **_):
        super().__init__()
        self.how, self.rank, self.calls = how, rank, 0

    def __call__(self, graph):
        return super().__call__(graph) + tf.reshape(tf.py_function(self.count, [], tf.float32), [])

    def count(self):
        self.calls += 1
        if self.calls == 5 and detect().rank == self.rank:
            if self.how != "raises":
                if number := {"dies": signal.SIGKILL, "freezes": signal.SIGSTOP}.get(self.how):
                    os.kill(os.getpid(), number)
                time.sleep(600)
            raise RuntimeError("a bug in the model")
        return 0.0


class Layered(snt.Module):
    """Our layers, with one of Sonnet's own between them."""

    def __init__(self, hidden=8, steps=1):
        super().__init__()
        hops = [layers.InteractionStep(hidden) for _ in range(steps)]
        first = [layers.GeometricFeatures(), layers.Encoder(2 * hidden)]
        self.body = snt.Sequential([*first, *hops, layers.GraphCoupling(hidden, seed=0)])
        self.norm, self.score = snt.LayerNorm(-1, True, True), layers.EdgeScorer(hidden)

    def __call__(self, graph):
        graph = self.body(graph)
        return self.score(graph.replace(edges=self.norm(graph.edges)))


class Sorts(Linear):
    def __call__(self, graph):
        return super().__call__(graph.replace(nodes=tf.math.cumsum(graph.nodes, axis=1)))


def hinge(logits, labels):
    return tf.square(tf.nn.relu(1 - logits * (2 * labels - 1)))


def keras_order(y_true, y_pred):
    return hinge(y_pred, y_true)


def averaged(logits, labels):
    return tf.reduce_mean(hinge(logits, labels))


def balanced(logits, labels):
    return hinge(logits, labels) / tf.reduce_mean(labels)


class Notes(heptrkx.Callback):
    """Of all its instances in this process."""

    seen: ClassVar[list] = []

    def on_step(self, step, loss):
        self.seen.append((step, loss))

    def on_validation(self, step, metrics):
        self.seen.append((step, dict(metrics)))
        metrics.clear()
