"""Opening any data as a Dataset. Stores are read in place; other files go through the cache."""

import functools
import itertools
import logging
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from heptrkx.data.dataset import Dataset
from heptrkx.data.formats import ogb_folder, read_file
from heptrkx.data.formats.budget import check_budget
from heptrkx.data.formats.stores import open_store
from heptrkx.data.ingest import Input, Report, ingest
from heptrkx.data.messages import tell
from heptrkx.data.sources import expand, label_of
from heptrkx.data.store.encoding import encode
from heptrkx.data.store.reader import HeldStore, Store, is_store
from heptrkx.errors import InputError
from heptrkx.event.graph import EventGraph
from heptrkx.settings.data import DataSettings
from heptrkx.settings.values import DataSource
from heptrkx.system.cache import CACHE_DAYS, cache_dir, digest, graph_code_digest
from heptrkx.system.cached_file import made_once
from heptrkx.system.machine import cores_per_rank, memory_limit
from heptrkx.system.team import Team

log = logging.getLogger(__name__)

_CONVERTING = {"attributes", "edge_feature_layout", "coordinates", "noise_id", "units"}


def open_dataset(data: DataSource, settings: DataSettings, key: str | None = None) -> Dataset:
    """Messages name it by the `key` of the setting that gave it, or else by its path."""
    # The cache holds what the files say. A run applies its own data.coordinates on top.
    settings = settings.model_copy(update={"coordinates": "auto"})
    stores: list[Store] = []
    try:
        for stored, group in itertools.groupby(expand(data), is_store):
            files = list(group)
            stores += _opened(files, settings) if stored else [_converted(files, settings)]
        if not stores:
            raise InputError("every file was skipped")
    except InputError as error:
        raise InputError(f"{key}: {error}" if key else str(error)) from None
    return Dataset(stores, key or label_of(data))


def as_dataset(graph: EventGraph, label: str, notes: Report | None = None) -> Dataset:
    """Of one graph in memory, for what checks and converts data."""
    return Dataset([HeldStore(encode(graph), label, notes or {})], label)


def convert_files(
    files: Sequence[Path],
    output: Path,
    settings: DataSettings,
    team: Team,
    budget: int | None = None,
    float16: bool = False,
) -> None:
    """`budget` is the most bytes of memory to use."""
    if len(files) == 1 and files[0].is_dir():
        stamp = [graph_code_digest(), _inputs(files)[0].stamp()]
        given = files[0], output, stamp, budget or memory_limit(), float16
        return team.from_first(lambda: ogb_folder.reader().convert(*given))
    read, key = functools.partial(_read, settings, budget), settings.model_dump(include=_CONVERTING)
    ingest(_inputs(files), read, output, key, team, settings.skip_bad, _origin, float16=float16)


def cached_store(key: Any, what: str, write: Callable[[Path], None]) -> Store:
    """The store for `key`, written by the first process to want it."""
    path = cache_dir("stores") / f"{digest([graph_code_digest(), key])}.h5"

    def make() -> None:
        _prune(path.parent)
        write(path)
        log.info("cached %s in %s", what, path)

    made_once(path, make)
    with suppress(OSError):  # this keeps it from being pruned; its own time must not change
        path.with_suffix(".used").touch()
    return Store(path)


def _opened(files: Sequence[Path], settings: DataSettings) -> Iterator[Store]:
    skipped = []
    for path in files:
        try:
            yield open_store(path, settings)
        except InputError as error:
            if not settings.skip_bad:
                raise
            skipped.append(str(error))
    tell({"skipped": skipped})


def _inputs(files: Sequence[Path]) -> list[Input]:
    return [Input(path, ogb_folder.files(path) if path.is_dir() else [path]) for path in files]


def _read(
    settings: DataSettings, budget: int | None, each: Input, report: Report
) -> Iterator[EventGraph]:
    if budget:
        check_budget(each.path, budget)
    if is_store(each.path):
        with closing(Store(each.path)) as store:
            report["origin"] = store.origin
    return read_file(each.path, settings)


def _origin(reports: list[Report]) -> Report:
    """Graphs that were all made in one way say so in their new store too."""
    first, *others = (report.get("origin", {}) for report in reports)
    return first if all(other == first for other in others) else {}


def _converted(files: list[Path], settings: DataSettings) -> Store:
    key = (
        [each.stamp() for each in _inputs(files)],
        settings.model_dump(include={*_CONVERTING, "skip_bad"}),
    )
    what = f"{len(files)} file(s) from {files[0].parent}"
    team = Team(cores_per_rank(1))  # the other ranks wait meanwhile
    store = cached_store(key, what, lambda path: convert_files(files, path, settings, team))
    tell(store.notes)
    return store


def _prune(folder: Path) -> None:
    for path in sorted(folder.iterdir()):
        try:
            used = path.with_suffix(".used")
            last_use = (used if used.exists() else path).stat().st_mtime
            if time.time() - last_use > CACHE_DAYS * 86400:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        except OSError as error:
            log.debug("left %s in the cache: %s", path, error)
