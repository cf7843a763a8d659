"""The per-user cache of things that can be made again: kernels, wheels and converted data."""

import functools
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
from heptrkx.version import __version__

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parent.parent
_MAKERS_OF_GRAPHS = ("graph.py", "data/**/*.py", "construction/**/*.py", "simulation/**/*.py")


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


@functools.cache
def graph_code_digest() -> str:
    """Names the code that reads, builds and simulates graphs, so that a correction to any of it
    outdates what it left in the cache."""
    paths = sorted(path for pattern in _MAKERS_OF_GRAPHS for path in _PACKAGE.glob(pattern))
    return digest([__version__, [path.read_text(encoding="utf-8") for path in paths]])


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
