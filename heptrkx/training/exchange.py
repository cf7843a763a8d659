"""The one allreduce of a step: gradients, the loss and its weight, and what each rank must say."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from heptrkx.distributed.backend import Backend


class Status(NamedTuple):
    """A rank's own; after the exchange, whether any flag was set, the longest time, all edges."""

    stop: bool
    failed: bool
    compiled: bool
    busy: float  # seconds from the last exchange to this one
    edges: int  # in the batches, without padding


def exchange(
    backend: Backend, sums: Sequence[tf.Tensor], status: Status
) -> tuple[Sequence[tf.Tensor], Status]:
    """`sums` has what `Gradients` gives, for each local replica. Each gets the total of all."""
    if backend.replicas == 1:
        return sums, status
    extra = np.zeros(3 + 2 * backend.size, np.float32)
    extra[:3] = status[:3]
    # Slots for each rank, since only sums are taken and float32 counts exactly only so far.
    extra[3 + backend.rank :: backend.size] = status.busy, status.edges
    totals, extra = backend.allreduce(sums, extra)
    stop, failed, compiled = (extra[:3] > 0).tolist()
    busy, edges = extra[3:].reshape(2, -1)
    return totals, Status(stop, failed, compiled, float(busy.max()), int(edges.sum(dtype=np.int64)))
