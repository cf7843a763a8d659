"""Formats that keep an event in several CSV files, named `<event>-<kind>.csv`."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from heptrkx.data.sources import entries_of
from heptrkx.errors import InputError

Files = dict[str, Path]  # by kind


def events_among(chosen: Sequence[Path], kinds: Collection[str]) -> dict[Path, Files]:
    """The events that have a file among the `chosen`, with all their files in that folder."""
    events: dict[Path, Files] = {}
    for folder in dict.fromkeys(path.parent for path in chosen):
        for path in entries_of(folder):
            if match := _pattern(kinds).fullmatch(path.name):
                files = events.setdefault(path.with_name(match[1]), {})
                if (other := files.setdefault(match[2].lower(), path)) != path:
                    raise InputError(f"{path}: {other.name} is there too; keep one")
    wanted = set(chosen)
    return {event: files for event, files in events.items() if wanted & {*files.values()}}


def by_kind(paths: Iterable[Path], kinds: Collection[str]) -> tuple[str, Files]:
    """The name of the event that these files are of, and the files."""
    found = [(match, path) for path in paths if (match := _pattern(kinds).fullmatch(path.name))]
    return found[0][0][1], {match[2].lower(): path for match, path in found}


def _pattern(kinds: Collection[str]) -> re.Pattern[str]:
    return re.compile(rf"(.+?)-({'|'.join(kinds)})\.csv(\.gz)?", re.IGNORECASE)
