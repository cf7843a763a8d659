"""Reading each step's loss from the device, and ending a run whose loss is not finite."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from heptrkx.distributed.backend import Backend
from heptrkx.errors import TrainingError, shared
from heptrkx.planning.schedule import Schedule
from heptrkx.training.callbacks.callback import Callback
from heptrkx.training.state import State


class Unread(NamedTuple):
    """A step that the device may still be computing."""

    step: int  # counted from 1
    result: tf.Tensor  # of its Update
    sums: Sequence[tf.Tensor]  # of each local replica's share
    learning_rate: float
    graphs: int
    edges: int


class Figures(Callback):
    """The first of the callbacks. It gives the others each step's figures, in order.

    Reading them waits for the device. So one process reads a step's only once it has begun the
    next, or before the weights are validated or saved. Ranks have waited in their exchange anyway.
    """

    def __init__(
        self, state: State, schedule: Schedule, backend: Backend, everyone: Callback
    ) -> None:
        self._state, self._schedule, self._backend = state, schedule, backend
        self._everyone = everyone
        self._lag = 0 if backend.on_host or backend.size > 1 else 1
        self._unread: deque[Unread] = deque()

    def add(self, step: Unread) -> None:
        self._unread.append(step)
        self.read(leaving=self._lag)

    def before_validation(self) -> None:
        self.read()

    def before_checkpoint(self) -> None:
        self.read()

    def read(self, leaving: int = 0) -> None:
        while len(self._unread) > leaving:
            step, result, sums, learning_rate, graphs, edges = self._unread.popleft()
            loss, norm, sound = result.numpy().tolist()
            if not sound:
                self._unread.clear()
                self._state.step = step - 1  # no later one has reached the weights
                raise shared(self._not_finite(step, sums))
            values = {"loss": loss, "learning_rate": learning_rate, "gradient_norm": norm}
            values |= {"epoch": self._schedule.epoch_of(step), "graphs": graphs, "edges": edges}
            self._everyone.on_figures(step, values)

    def _not_finite(self, step: int, sums: Sequence[tf.Tensor]) -> TrainingError:
        subgraphs, limit = self._schedule.subgraphs, self._state.update.largest_gradient
        shares = self._schedule.shares(step - 1, self._backend.my_replicas)
        own = [
            (subgraphs.name_of(each.row), bool(np.abs(vector).max() < limit))
            for share, vector in zip(shares, sums, strict=True)
            for batch in share
            for each in batch
        ]
        every = [pair for rank in self._backend.allgather(own) for pair in rank]
        names = [name for name, fine in every if not fine] or [name for name, _ in every]
        return TrainingError(
            f"step {step}: the loss or its gradient is not finite on {subgraphs.dataset.noun} "
            f"{' or '.join(list(dict.fromkeys(names))[:8])}. It did not reach the weights. Check "
            "the scale of its features, lower train.learning_rate, or set train.clip_norm."
        )
