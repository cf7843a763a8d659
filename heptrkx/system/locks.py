"""Keeping two jobs from writing one thing."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from heptrkx.errors import InputError, cause_of

log = logging.getLogger(__name__)


@contextmanager
def exclusive(folder: Path, what: str) -> Iterator[None]:
    """Make `folder` and keep other jobs out of it. The system drops the lock of a killed job."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / ".lock").touch()
        except OSError as error:
            raise InputError(f"{what}: cannot write: {cause_of(error)}") from None
        try:
            stack.enter_context(FileLock(folder / ".lock", timeout=0, fallback_to_soft=False))
        except Timeout:
            raise InputError(f"{what}: another job is writing it") from None
        except (OSError, NotImplementedError):
            log.warning("%s has no file locks: never run two jobs on it at once", what)
        yield
