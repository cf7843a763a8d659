"""Modules as users write them, loaded by import path."""

import os
import signal
import time

import sonnet as snt
import tensorflow as tf
from graph_nets import modules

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
