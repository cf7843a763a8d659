"""What a user means by a file, a folder or a glob."""

import glob
import logging
import os
from pathlib import Path

from heptrkx.data.formats import SUFFIXES, is_data, ogb
from heptrkx.errors import InputError
from heptrkx.settings.values import DataSource

log = logging.getLogger(__name__)


def expand(data: DataSource) -> list[Path]:
    """The files meant, in the order given, and sorted by name within a folder or glob."""
    files: list[Path] = []
    for item in [data] if isinstance(data, str | os.PathLike) else data:
        path = Path(item).expanduser()
        matches = [path] if path.exists() else sorted(glob.glob(str(path), recursive=True))
        if not matches:
            cause = "matches no file" if glob.has_magic(str(item)) else "no such file or folder"
            raise InputError(f"{item}: {cause}")
        for match in map(Path, matches):
            many = match.is_dir() and not ogb.recognises(match)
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
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder}: cannot list it: {error.strerror}") from None
    files = list(filter(is_data, entries))
    others = sorted(set(entries) - set(files))
    listed = ", ".join(f"{path.name}/" if path.is_dir() else path.name for path in others[:3])
    if len(others) > 3:
        listed += ", ..."
    if not files:
        found = f"; it holds {listed}" if others else ""
        raise InputError(f"{folder}: has no graph files ({' '.join(sorted(SUFFIXES))}){found}")
    if others:
        log.info("%s: not reading %d other entries (%s)", folder, len(others), listed)
    return files
