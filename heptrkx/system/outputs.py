"""Where a command writes its result: a local path, or a URL in an object store."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from heptrkx.errors import InputError
from heptrkx.system.cache import cache_dir
from heptrkx.system.launch import detect
from heptrkx.system.object_store import Remote, is_url
from heptrkx.system.user_paths import resolved, user_path


def deliver(
    output: str | os.PathLike[str],
    write: Callable[[Path], dict[str, Any]],
    overwrite: bool | None = None,
) -> dict[str, Any]:
    """Call `write` with a local path, and return what it says, with the output's own name.

    For a URL, all that it makes at and beside that path is then uploaded. `overwrite` is None for
    a command that always writes over its earlier files.
    """
    if not is_url(url := resolved(output)):
        return write(user_path(output))
    remote = Remote.at(url)
    _check(remote, overwrite)
    scratch = Path(tempfile.mkdtemp(dir=cache_dir("uploads")))
    try:
        result = write(scratch / remote.name)
    except BaseException:
        shutil.rmtree(scratch)
        raise
    try:
        for path in sorted(filter(Path.is_file, scratch.rglob("[!.]*"))):
            (remote.parent / path.relative_to(scratch).as_posix()).upload(path)
    except InputError as error:
        raise InputError(f"{error}. The result is kept in {scratch}.") from None
    shutil.rmtree(scratch)
    return _renamed(result, str(scratch), str(remote.parent))


def deliver_both(
    output: str | os.PathLike[str],
    optional: str | os.PathLike[str] | None,
    write: Callable[[Path, Path | None], dict[str, Any]],
) -> dict[str, Any]:
    """The same for a command that may have a second output."""
    if optional is None:
        return deliver(output, lambda first: write(first, None))
    return deliver(output, lambda first: deliver(optional, lambda second: write(first, second)))


def _check(remote: Remote, overwrite: bool | None) -> None:
    if detect().size > 1:
        raise InputError(f"{remote}: ranks can write an output only to a folder that they share")
    if not remote.parent.key:
        raise InputError(f"{remote}: is a whole bucket; add a name within it")
    if (found := remote.entry()) and overwrite is not None:
        if found.is_folder:
            raise InputError(f"{remote}: exists, and a folder in a bucket is never replaced")
        if not overwrite:
            raise InputError(f"{remote}: exists; give --overwrite to replace it")


def _renamed(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(each, old, new) for key, each in value.items()}
    if isinstance(value, list):
        return [_renamed(each, old, new) for each in value]
    return value.replace(old, new) if isinstance(value, str) else value
