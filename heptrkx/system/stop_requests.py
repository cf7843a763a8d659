"""Requests that a training job stop: a signal, its time limit, or whatever else is watched.

They are only noted when they come. Each long piece of work asks at points where it can stop and
lose nothing that it has saved. Outside `heeded` nothing is ever requested.
"""

import mmap
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from heptrkx.errors import Stopped

TIME_LIMIT = "train.time_limit"
_WARNINGS = (signal.SIGTERM, signal.SIGUSR1)
_LOOK_EVERY = 0.5  # seconds between looks at what is watched, to spare a shared file system


class _Requests:
    def __init__(self) -> None:
        self.began, self.deadline = time.monotonic(), float("inf")
        self.signal = mmap.mmap(-1, 1)  # its number, in memory that forked workers share
        self.watched: dict[str, Callable[[], bool]] = {}
        self.looked, self.seen = 0.0, ""

    def note(self, number: int, _: object) -> None:
        if self.signal[0] == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self.signal[0] = number


_current: _Requests | None = None


@contextmanager
def heeded() -> Iterator[None]:
    """Note SIGTERM, SIGUSR1 and Ctrl-C in this block, in place of being ended by them."""
    global _current
    with ExitStack() as stack:
        outer, _current = _current, _Requests()
        if threading.current_thread() is threading.main_thread():
            for number in (*_WARNINGS, signal.SIGINT):
                replaced = signal.signal(number, _current.note)
                stack.callback(signal.signal, number, replaced or signal.SIG_DFL)
        try:
            yield
        finally:
            _current = outer


def heed_again() -> None:
    """Take the signals back from a library. TensorFlow takes SIGTERM when it joins a cluster."""
    if _current and threading.current_thread() is threading.main_thread():
        for number in _WARNINGS:
            signal.signal(number, _current.note)


def limit_time(seconds: float | None) -> None:
    """Request a stop so long after `heeded` began."""
    if _current and seconds:
        _current.deadline = _current.began + seconds


def watch(reason: str, has_happened: Callable[[], bool]) -> None:
    if _current:
        _current.watched[reason] = has_happened


def stop_reason(has_saved: bool = True) -> str | None:
    """Say why the job should stop, if it should.

    The time limit counts only where the job `has_saved` some work just now, so that a chain of
    jobs gets on however short each is.
    """
    if not (own := _current):
        return None
    if own.signal[0]:
        return signal.Signals(own.signal[0]).name
    now = time.monotonic()
    if not own.seen and now - own.looked > _LOOK_EVERY:
        own.looked = now
        own.seen = next((reason for reason, test in own.watched.items() if test()), "")
    return own.seen or (TIME_LIMIT if has_saved and now >= own.deadline else None)


def stop_if_requested(has_saved: bool = False) -> None:
    """Raise Stopped. Among ranks this must be called within `Team.together`."""
    if reason := stop_reason(has_saved):
        raise Stopped(reason)


@contextmanager
def sparing_children() -> Iterator[None]:
    """Programs that start in this block outlive a warning that goes to all of a job's processes."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _WARNINGS if _current else ())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def ignore_warnings() -> None:
    """For a process that has done its work and is ending, which takes TensorFlow a while."""
    for number in _WARNINGS:
        signal.signal(number, signal.SIG_IGN)
