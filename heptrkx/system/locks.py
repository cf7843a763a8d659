"""Keeping two processes from writing one thing, by a lease: a file that its holder keeps touching.

Lustre and NFS mounts may refuse `flock`, hang in it, or apply it to one host alone. A lease needs
no lock service. That of a killed process ends at once on its own host, and elsewhere on expiry.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import SoftFileLease, Timeout

from heptrkx.errors import InputError, cause_of, writing_to

log = logging.getLogger(__name__)

LEASE = ".lease"
# In seconds. Every release must keep the first, since all who want a lease have to agree on it.
_EXPIRY, _TOUCH_EVERY, _SAY_AFTER = 60.0, 2.0, 5.0


@contextmanager
def exclusive(folder: Path, what: str) -> Iterator[Callable[[], bool]]:
    """Make `folder` and keep other jobs out of it.

    Yields a test of whether it is still this job's: one that was suspended may have lost it.
    """
    path, first_seen = folder / LEASE, list[int]()

    def refuse_a_living_holder() -> None:
        with suppress(FileNotFoundError):
            first_seen.append(path.stat().st_mtime_ns)
        if len(set(first_seen)) > 1:
            raise InputError(f"{what}: another job is writing it")

    waiting = f"{what}: waiting up to {_EXPIRY:.0f} s for the lease of a job that seems to be gone"
    with ExitStack() as stack:
        with writing_to(what):
            folder.mkdir(parents=True, exist_ok=True)
            lease = stack.enter_context(_leased(path, waiting, refuse_a_living_holder))
        yield lambda: lease.compromise is None


@contextmanager
def making(path: Path) -> Iterator[None]:
    """Let one process make `path` while the others wait, for as long as that one lives.

    The lease only saves work. Makers write through `atomic.replacing`, so the result is also right
    without it.
    """
    with ExitStack() as stack:
        try:
            waiting = f"waiting for another process, which is making {path}"
            stack.enter_context(_leased(Path(f"{path}{LEASE}"), waiting, lambda: None))
        except OSError as error:
            cause = cause_of(error)
            log.warning("cannot lock %s (%s), so several processes may each make it", path, cause)
        yield


@contextmanager
def _leased(path: Path, waiting: str, meanwhile: Callable[[], None]) -> Iterator[SoftFileLease]:
    lease = SoftFileLease(
        path, lease_duration=_EXPIRY, heartbeat_interval=_TOUCH_EVERY, thread_local=False
    )
    say_at = time.monotonic() + _SAY_AFTER
    while not lease.is_locked:
        try:
            lease.acquire(timeout=0.5, poll_interval=0.1)
        except Timeout:
            meanwhile()
            if time.monotonic() > say_at:
                log.info("%s", waiting)
                say_at = float("inf")
    try:
        yield lease
    finally:
        with suppress(OSError):  # then it expires
            lease.release()
