"""Paths as users type them, with `~` and `$VARIABLE`."""

import glob
import os
import re
from pathlib import Path

from heptrkx.errors import InputError


def expanded(given: str | os.PathLike[str]) -> str:
    """A path that exists as it is written stays so, and so does a variable that is not set."""
    text = os.path.expanduser(given)
    return (
        text if "$" not in text or _exists(text) else os.path.expanduser(os.path.expandvars(text))
    )


def user_path(given: str | os.PathLike[str]) -> Path:
    """The same for a path that is about to be used, where a variable must have been set."""
    text = expanded(given)
    variable = re.search(r"\$\{?([A-Za-z_]\w*)[^/]*", text)
    if variable and not _exists(text[: variable.end()]):  # a folder may really have such a name
        raise InputError(f"{given}: the environment variable {variable[1]} is not set")
    if re.match(r"[a-z][a-z0-9]+://", text):
        raise InputError(f"{given}: is a URL, and only local paths are read and written")
    return Path(text)


def _exists(text: str) -> bool:
    return os.path.lexists(text) or bool(glob.glob(text))
