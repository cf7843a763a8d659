"""Paths as users type them, with `~` and `$VARIABLE`."""

import glob
import os
import re
from pathlib import Path

from heptrkx.errors import InputError
from heptrkx.system.object_store import is_url


def expanded(given: str | os.PathLike[str]) -> str:
    """A path that exists as it is written stays so, and so does a variable that is not set."""
    text = os.path.expanduser(given)
    return (
        text if "$" not in text or _exists(text) else os.path.expanduser(os.path.expandvars(text))
    )


def resolved(given: str | os.PathLike[str]) -> str:
    """The same for a path or URL that is about to be used, where a variable must have been set."""
    text = expanded(given)
    variable = re.search(r"\$\{?([A-Za-z_]\w*)[^/]*", text)
    if variable and not _exists(text[: variable.end()]):  # a folder may really have such a name
        raise InputError(f"{given}: the environment variable {variable[1]} is not set")
    if re.match(r"(s3|gs|gcs):/[^/]", text) and not _exists(text):
        raise InputError(f"{given}: a URL needs two slashes, and in Python a str, not a Path")
    return text


def user_path(given: str | os.PathLike[str]) -> Path:
    """The same where only a local path will do."""
    if is_url(text := resolved(given)):
        raise InputError(f"{given}: is a URL, and this must be a local path")
    return Path(text)


def absolute(given: str) -> str:
    return given if is_url(given) else os.path.abspath(given)


def _exists(text: str) -> bool:
    return os.path.lexists(text) or bool(glob.glob(text))
