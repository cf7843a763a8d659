"""Scoring two graphs at once, so that no core idles while Python reads or uses a third."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def two_at_a_time(function: Callable[[T], R], items: Iterator[T]) -> Generator[R, None, None]:
    """As `map`."""
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(2, "scorer") as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
