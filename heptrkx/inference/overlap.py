"""Scoring two graphs at once on the fused engine, each with half of the threads.

Some 40% of a small graph's time is outside the op, where only one core works.
"""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import tensorflow as tf

from heptrkx.engines.fused import limit_this_thread
from heptrkx.inference.runtime import Runtime
from heptrkx.planning.subgraphs import Subgraphs
from heptrkx.specs.memory import SCORING

T = TypeVar("T")
R = TypeVar("R")

LEAST_GRAPHS = 4  # with fewer, one would be alone on half of the threads for much of the time


def can_overlap(runtime: Runtime, table: Subgraphs, room: int) -> bool:
    """Whether there are threads for two, and the two largest fit in a process of `room` bytes."""
    if not runtime.execution.engine.needs_kernel or runtime.backend.local_replicas > 1:
        return False
    if not runtime.model.built_in:  # which may not expect two calls at once
        return False
    needs = runtime.memory.footprint.peak(2 * table.n_nodes, 2 * table.n_edges, SCORING)
    return _threads() > 1 and bool((needs <= room).all())


def two_at_a_time(function: Callable[[T], R], items: Iterator[T]) -> Generator[R, None, None]:
    """As `map`. The first call is made alone, since it traces the network."""
    yield from map(function, itertools.islice(items, 1))
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(2, "scorer", limit_this_thread, (-(-_threads() // 2),)) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _threads() -> int:
    return tf.config.threading.get_intra_op_parallelism_threads()
