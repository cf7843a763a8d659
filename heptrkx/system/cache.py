"""The per-user cache of things that can be made again: kernels, wheels and converted data."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from heptrkx.errors import InputError

log = logging.getLogger(__name__)


def cache_dir(kind: str) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "heptrkx"
    folder = Path(os.environ.get("HEPTRKX_CACHE") or base).expanduser().absolute() / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{folder}: cannot make the cache: {error.strerror}. "
            "Set HEPTRKX_CACHE to a folder that you can write."
        ) from None
    return folder


def digest(value: Any) -> str:
    """A short stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def making(path: Path) -> Iterator[None]:
    """Let one process make `path` while the others wait.

    The lock only saves work. Makers write through `atomic.replacing`, so the result is also right
    on a file system without locks.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(f"{path}.lock"))
        except (OSError, NotImplementedError) as error:
            log.warning("cannot lock %s (%s), so several processes may each make it", path, error)
        yield
