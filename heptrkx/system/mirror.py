"""A folder of the cache that is kept the same as a folder in an object store."""

import json
import logging
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from heptrkx.errors import InputError, cause_of
from heptrkx.system.atomic import replacing, write_text
from heptrkx.system.cache import CACHE_DAYS, cache_dir
from heptrkx.system.locks import making
from heptrkx.system.object_store import Entry, Remote
from heptrkx.system.progress import progress

log = logging.getLogger(__name__)

_INDEX = ".mirrored.json"  # for each file: the object's version, and the copy's size and time
_TRANSFERS = 8  # at once
_WORTH_SAYING = 10_000_000  # bytes


class Mirror:
    def __init__(self, remote: Remote, kind: str) -> None:
        """`kind` is the folder of the cache. Hidden files are left alone, on both sides."""
        self.remote, self._kind = remote, kind
        self.path = cache_dir(kind) / remote.scheme / remote.key

    def __truediv__(self, name: str) -> "Mirror":
        return Mirror(self.remote / name, self._kind)

    def pull(self, wanted: Callable[[str], bool]) -> dict[str, Entry]:
        """Fetch the wanted files that are new, and drop any copy that is outdated or has no object.

        Returns the listing. Folders within are made, and not fetched.
        """
        listing = self.remote.listing()
        with self._index() as index:
            for path in self._entries():
                entry = listing.get(path.name)
                if path.is_dir() and not (entry and entry.is_folder):
                    shutil.rmtree(path)
                elif path.is_file() and index.get(path.name) != _record(entry, path):
                    path.unlink()
            for name in index.keys() - {path.name for path in self._entries()}:
                del index[name]
            for name in (name for name, entry in listing.items() if entry.is_folder):
                (self.path / name).mkdir(exist_ok=True)
            missing = {k: v for k, v in listing.items() if wanted(k) and not v.is_folder}
            self._download({k: v for k, v in missing.items() if k not in index}, index)
        return listing

    def pull_all(self, wanted: Callable[[str], bool] = lambda _: True) -> None:
        """The same, with the wanted folders within."""
        for name, entry in self.pull(wanted).items():
            if entry.is_folder and wanted(name):
                (self / name).pull_all(wanted)

    def tree(self) -> Iterator["Mirror"]:
        """This, and those of all local folders within."""
        yield self
        for path in self._entries():
            if path.is_dir():
                yield from (self / path.name).tree()

    def push(self, wanted: Callable[[str], bool]) -> None:
        """Upload the wanted files that have changed here."""
        with self._index() as index:
            for path in self._entries():
                known = index.get(path.name, [None])
                if path.is_file() and wanted(path.name) and known[1:] != _record(None, path)[1:]:
                    (self.remote / path.name).upload(path)
                    index[path.name] = _record((self.remote / path.name).entry(), path)

    def push_removals(self) -> None:
        with self._index() as index:
            for name in [name for name in index if not (self.path / name).exists()]:
                (self.remote / name).remove()
                del index[name]

    def _entries(self) -> list[Path]:
        return sorted(path for path in self.path.iterdir() if not path.name.startswith("."))

    @contextmanager
    def _index(self) -> Iterator[dict[str, list[Any]]]:
        file = self.path / _INDEX
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with making(file):
                index = json.loads(file.read_text()) if file.exists() else {}
                try:
                    yield index
                finally:
                    write_text(file, json.dumps(index))
        except OSError as error:
            raise InputError(
                f"{self.remote}: cannot keep a copy in {self.path}: {cause_of(error)}"
            ) from None

    def _download(self, entries: dict[str, Entry], index: dict[str, list[Any]]) -> None:
        if not entries:
            return
        _prune(cache_dir(self._kind), self.path)
        size, free = sum(x.size for x in entries.values()), shutil.disk_usage(self.path).free
        if size > free:
            raise InputError(
                f"{self.remote}: needs {size / 1e9:,.1f} GB in {self.path}, which has "
                f"{free / 1e9:,.1f} GB free. Set HEPTRKX_CACHE to a folder with more room."
            )
        if size > _WORTH_SAYING:
            log.info("downloading %.0f MB from %s into %s", size / 1e6, self.remote, self.path)

        def download(name: str) -> None:
            with replacing(self.path / name) as partial:
                (self.remote / name).download(partial)
            index[name] = _record(entries[name], self.path / name)

        pool = ThreadPoolExecutor(_TRANSFERS)
        try:
            list(progress(pool.map(download, entries), "downloading", "file", total=len(entries)))
        finally:
            pool.shutdown(cancel_futures=True)


def _record(entry: Entry | None, copy: Path) -> list[Any]:
    found = copy.stat()
    return [entry and entry.version, found.st_size, found.st_mtime_ns]


def _prune(cache: Path, kept: Path) -> None:
    """Each use of a folder writes its index again."""
    for file in list(cache.rglob(_INDEX)):
        with suppress(OSError):
            if file.parent != kept and time.time() - file.stat().st_mtime > CACHE_DAYS * 86400:
                for path in sorted(filter(Path.is_file, file.parent.iterdir())):
                    path.unlink()  # the index first, so that nothing counts as removed on purpose
