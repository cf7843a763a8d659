"""Files in the cache, which are made once and are made again if they have been damaged."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import google_crc32c

from heptrkx.system.atomic import write_text
from heptrkx.system.locks import making

log = logging.getLogger(__name__)

# A larger file is read through only if it has changed, or has not been checked for a day.
_ALWAYS_CHECKED, _DAY = 2 << 30, 86400
_BLOCK = 1 << 20


def made_once(path: Path, make: Callable[[], None], distrust: bool = False) -> None:
    """Have `make` write `path`, unless it is there with the checksum that it was written with.

    Args:
        distrust: make it again in any case.
    """
    if distrust:
        _checksum_file(path).unlink(missing_ok=True)
    if _is_intact(path):
        return
    with making(path):
        if _is_intact(path):
            return
        if path.exists() and _checksum_file(path).exists():
            log.warning("%s has been damaged, so it is made again", path)
        make()
        write_text(_checksum_file(path), _checksum(path))


def _checksum_file(path: Path) -> Path:
    return path.with_suffix(".crc")


def _is_intact(path: Path) -> bool:
    try:
        found, checked = path.stat(), _checksum_file(path).stat().st_mtime
        is_recent = found.st_mtime <= checked and time.time() - checked < _DAY
        if found.st_size > _ALWAYS_CHECKED and is_recent:
            return True
        if _checksum_file(path).read_bytes() != _checksum(path).encode():
            return False
    except OSError:
        return False
    with suppress(OSError):
        _checksum_file(path).touch()
    return True


def _checksum(path: Path) -> str:
    found = google_crc32c.Checksum()
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            found.update(block)
        return f"{file.tell()} {found.hexdigest().decode()}\n"
