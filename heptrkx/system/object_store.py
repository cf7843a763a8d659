"""An object, or a folder of them, in a store that fsspec can reach."""

import importlib.util
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from heptrkx.errors import InputError

# For each scheme, the library that serves it and our extra that installs that.
_SCHEMES = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs"), "gcs": ("gcsfs", "gcs")}


class Entry(NamedTuple):
    is_folder: bool
    size: int
    version: str  # changes with the content


def is_url(given: object) -> bool:
    return isinstance(given, str) and re.match(r"[A-Za-z][A-Za-z0-9+]+://", given) is not None


@dataclass(frozen=True)
class Remote:
    scheme: str
    key: str  # the bucket, and the path within it
    files: Any = field(compare=False, repr=False)  # fsspec's file system

    @classmethod
    def at(cls, url: str) -> "Remote":
        """This reaches nothing yet."""
        scheme, _, rest = url.partition("://")
        scheme, parts = scheme.lower(), rest.rstrip("/").split("/")
        if scheme not in _SCHEMES:
            known = ", ".join(f"{name}://" for name in _SCHEMES)
            raise InputError(f"{url}: {scheme}:// is unknown; give a local path, or one of {known}")
        if {"", ".", ".."} & set(parts):
            raise InputError(f"{url}: needs a bucket, and a path with no empty, . or .. part")
        library, extra = _SCHEMES[scheme]
        if not importlib.util.find_spec(library):
            raise InputError(f"{url}: needs {library}: pip install '.[{extra}]' in the checkout")
        import fsspec

        with _naming(url, "reach"):
            return cls(scheme, "/".join(parts), fsspec.filesystem(scheme, use_listings_cache=False))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.key}"

    def __truediv__(self, name: str) -> "Remote":
        return replace(self, key=f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def parent(self) -> "Remote":
        return replace(self, key=posixpath.dirname(self.key))

    def entry(self) -> Entry | None:
        """None only where the store says that there is nothing. Any other failure is an error."""
        with _naming(self, "read"), suppress(FileNotFoundError):
            return _entry(self.files.info(self.key))
        return None

    def listing(self) -> dict[str, Entry]:
        """What this folder holds, by name, without what is hidden."""
        with _naming(self, "list"), suppress(FileNotFoundError):
            found = {x["name"].rstrip("/"): x for x in self.files.ls(self.key, detail=True)}
            return {
                name: _entry(info)
                for key, info in sorted(found.items())
                if key != self.key and not (name := posixpath.basename(key)).startswith(".")
            }
        return {}

    def matches(self) -> list["Remote"]:
        """Of this as a glob."""
        with _naming(self, "list"):
            return [replace(self, key=key) for key in sorted(self.files.glob(self.key))]

    def download(self, path: Path) -> None:
        with _naming(self, "download"):
            self.files.get_file(self.key, str(path))

    def upload(self, path: Path) -> None:
        """A store shows an object only once it is whole, so this needs no rename."""
        with _naming(self, "write"):
            self.files.put_file(str(path), self.key)

    def read_text(self) -> str | None:
        with _naming(self, "read"), suppress(FileNotFoundError):
            return self.files.cat_file(self.key).decode()
        return None

    def write_text(self, text: str) -> None:
        with _naming(self, "write"):
            self.files.pipe_file(self.key, text.encode())

    def remove(self) -> None:
        with _naming(self, "remove"), suppress(FileNotFoundError):
            self.files.rm_file(self.key)


def _entry(info: dict[str, Any]) -> Entry:
    version = info.get("ETag") or info.get("generation") or info.get("etag")  # S3's, or Google's
    return Entry(info["type"] == "directory", info["size"], str(version))


@contextmanager
def _naming(url: object, doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each store's library has errors of its own, with no common base
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{url}: cannot {doing} it: {cause}") from None
