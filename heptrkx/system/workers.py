"""Running one function on many items, in a process for each core."""

import logging
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from heptrkx.errors import InputError

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")


def in_workers(function: Callable[[T], R], items: Sequence[T], cores: int) -> Iterator[R]:
    """The results, as they come."""
    workers = min(cores, len(items))
    if workers > 1 and "tensorflow" in sys.modules:
        # A fork would copy the locks that TensorFlow's threads hold, but not the threads.
        log.info(
            "TensorFlow is running in this process, so the files are handled on one core; "
            "`heptrkx convert` and `heptrkx simulate` use all"
        )
        workers = 1
    if workers <= 1:
        yield from map(function, items)
        return
    # Forked, since spawning would run a script that has no main guard again.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _end_with_parent)
    try:
        tasks = [pool.submit(function, item) for item in items]
        yield from (task.result() for task in as_completed(tasks))
    except BrokenProcessPool:
        raise InputError(
            "a worker was killed, probably for memory; run the same command with fewer --workers, "
            "or on fewer cores"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _end_with_parent() -> None:
    """A worker would otherwise wait for ever for a parent that was killed."""

    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
