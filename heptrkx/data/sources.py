"""What a user means by a file, a folder or a glob."""

import glob
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from heptrkx.data.downloads import downloaded
from heptrkx.data.formats import SUFFIXES, is_data, ogb_folder, read_file
from heptrkx.data.messages import Message, counted, held_messages, tell
from heptrkx.errors import InputError, cause_of
from heptrkx.event.graph import EventGraph
from heptrkx.settings.data import DataSettings
from heptrkx.settings.values import DataSource
from heptrkx.system.object_store import is_url
from heptrkx.system.user_paths import resolved

log = logging.getLogger(__name__)


def matches_of(data: DataSource) -> Iterator[Path]:
    """The files and folders that are named, in the order given and sorted within a glob."""
    for item in [data] if isinstance(data, str | os.PathLike) else data:
        if is_url(named := resolved(item)):
            yield from downloaded(named)
            continue
        path = Path(named)
        matches = [path] if path.exists() else sorted(glob.glob(str(path), recursive=True))
        if not matches:
            cause = "matches no file" if glob.has_magic(str(item)) else "no such file or folder"
            raise InputError(f"{item}: {cause}")
        yield from map(Path, matches)


def label_of(data: DataSource) -> str:
    """What messages call it."""
    first, *more = [data] if isinstance(data, str | os.PathLike) else data
    return f"{first} and {len(more)} more" if more else str(first)


def entries_of(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder}: cannot list it: {cause_of(error)}") from None


def holds_graphs(data: DataSource) -> bool:
    """Whether any of it is a graph file, by name or content."""
    return any(
        ogb_folder.recognises(path) or any(map(is_data, entries_of(path)))
        if path.is_dir()
        else is_data(path)
        for path in matches_of(data)
    )


def expand(data: DataSource) -> list[Path]:
    """The graph files meant, with a folder's sorted by name."""
    files: list[Path] = []
    for match in matches_of(data):
        many = match.is_dir() and not ogb_folder.recognises(match)
        files += _graph_files(match) if many else [match if match.name else match.absolute()]
    if not files:
        raise InputError("no data was named")
    seen = set()
    for file in files:
        if file.resolve() in seen:
            raise InputError(f"{file}: is named twice, so its events would count twice")
        seen.add(file.resolve())
    return files


def _graph_files(folder: Path) -> list[Path]:
    entries = entries_of(folder)
    files = list(filter(is_data, entries))
    others = sorted(set(entries) - set(files))
    listed = ", ".join(f"{path.name}/" if path.is_dir() else path.name for path in others[:3])
    if len(others) > 3:
        listed += " and more"
    if not files:
        found = f"; it holds {listed}" if others else ""
        if any(".csv" in path.name or ".parquet" in path.name for path in others):
            found += f". Raw hits need building first: heptrkx build-graphs {folder} -o graphs.h5"
        raise InputError(f"{folder}: has no graph files ({' '.join(sorted(SUFFIXES))}){found}")
    if others:
        log.info("%s: not reading %d other entries (%s)", folder, len(others), listed)
    return files


def read_all(data: DataSource, settings: DataSettings) -> Iterator[EventGraph]:
    """Every graph, with what the readers say of the files told once, at the end."""
    by_file: list[list[Message]] = []
    try:
        for path in expand(data):
            graphs = read_file(path, settings)
            by_file.append([])
            while True:
                with held_messages() as held:
                    graph = next(graphs, None)
                by_file[-1] += held
                if graph is None:
                    break
                yield graph
    finally:
        tell({"messages": counted(by_file)})
