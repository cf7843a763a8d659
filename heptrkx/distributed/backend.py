"""The interface of every backend, and the one for a single process."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from heptrkx.distributed.direct_call import called_directly
from heptrkx.distributed.watchdog import Watchdog
from heptrkx.errors import RankLost
from heptrkx.system.team import Team


class Backend(Team):
    """One process with one replica. Subclasses add replicas, or processes (ranks)."""

    mode = "single"
    local_replicas = 1  # in each process
    elastic = False  # whether ranks may come and go
    hosts_changed = False  # whether some want to

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = device  # CPU, GPU or TPU
        self._watchdog: Watchdog | None = None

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
        call = called_directly(function)
        return lambda arguments: [call(arguments[0])]

    def allreduce(self, vectors: Sequence[tf.Tensor], more: np.ndarray) -> np.ndarray:
        """The sum of one vector from each replica of every rank, and then of each rank's `more`."""
        return np.concatenate([vectors[0].numpy(), more])

    def regroup(self) -> None:
        """Where `elastic`: join the ranks that there are now."""
        raise NotImplementedError

    @contextlib.contextmanager
    def watched(self, timeout: float, rescue: Callable[[], None]) -> Iterator[None]:
        """Within this block a lost rank is named, and ends the others. All enter together."""
        self._watchdog = Watchdog(self, timeout, rescue) if self.size > 1 else None
        try:
            yield
        finally:
            if self._watchdog:
                self._watchdog.close()
            self._watchdog = None

    @contextlib.contextmanager
    def _collective(self) -> Iterator[None]:
        """Around each call that waits for the other ranks."""
        watchdog = self._watchdog
        try:
            with watchdog.waiting() if watchdog else contextlib.nullcontext():
                yield
        except tf.errors.OpError as error:
            if self.size == 1:
                raise
            cause = error.message.strip().partition("\n")[0]
            lost = watchdog.explain(cause) if watchdog else RankLost(f"a rank was lost: {cause}")
            raise lost from None
