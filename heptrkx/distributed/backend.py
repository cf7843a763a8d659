"""The interface of every backend, and the one for a single process."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from heptrkx.distributed.team import Team


class Backend(Team):
    """One process with one replica. Subclasses add replicas, or processes (ranks)."""

    mode = "single"
    local_replicas = 1  # in each process

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = device  # CPU, GPU or TPU

    @property
    def replicas(self) -> int:
        return self.size * self.local_replicas

    @property
    def my_replicas(self) -> range:
        return range(self.rank * self.local_replicas, (self.rank + 1) * self.local_replicas)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Where to make variables that replicas read."""
        return contextlib.nullcontext()

    def on_replicas(self, function: Any) -> Callable[[Sequence[Any]], Sequence[Any]]:
        """A tf.function of one argument, lifted to take and return one for each local replica."""
        return lambda arguments: [function(arguments[0])]

    def allreduce(self, vectors: Sequence[tf.Tensor]) -> tf.Tensor:
        """The sum of one vector from each replica of every rank."""
        return vectors[0]
