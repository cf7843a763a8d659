"""Data that is named by URL. It is read from a copy in the cache, since reads are at random."""

import glob
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from heptrkx.data.particle_files import particle_files
from heptrkx.errors import InputError
from heptrkx.system.mirror import Mirror
from heptrkx.system.object_store import Remote

DOWNLOADS = "downloads"
_OF_TABLES = (".parquet", ".root", ".csv", ".csv.gz")
_OF_OGB = ("edge.csv", "data.npz")  # in its folder raw/


def downloaded(url: str) -> list[Path]:
    """Copies of the files and folders that a URL names or matches, and of what belongs to them."""
    remote = Remote.at(url)
    matches = remote.matches() if glob.has_magic(remote.key) else [remote]
    names: dict[Remote, set[str]] = defaultdict(set)
    for match in matches:
        names[match.parent].add(match.name)
    found = [path for folder, own in names.items() for path in _named_in(folder, own)]
    if not found:
        cause = "matches no file" if glob.has_magic(remote.key) else "no such file or folder"
        raise InputError(f"{url}: {cause}")
    return sorted(found)


def _named_in(folder: Remote, names: set[str]) -> Iterator[Path]:
    if not folder.key:  # the names are of buckets
        yield from (_whole(Remote.at(f"{folder}{name}")) for name in names)
        return
    mirror = Mirror(folder, DOWNLOADS)
    listing = _pull(mirror, names)
    for name in names & listing.keys():
        yield _whole(folder / name) if listing[name] else mirror.path / name


def _whole(folder: Remote) -> Path:
    """As with a local folder, those within it count only in OGB's layout."""
    mirror = Mirror(folder, DOWNLOADS)
    listing = _pull(mirror, set(folder.listing()))
    if listing.get("raw") and any(name.startswith(_OF_OGB) for name in (folder / "raw").listing()):
        for name in ("raw", "split"):
            if listing.get(name):
                (mirror / name).pull_all()
    return mirror.path


def _pull(mirror: Mirror, names: set[str]) -> dict[str, bool]:
    """These files, and the others of their raw events. Returns whether each entry is a folder."""
    events = {_event_of(name) for name in names} - {""}

    def wanted(name: str) -> bool:
        of_all_events = bool(events) and name.startswith("detectors.csv")
        is_truth = name.startswith("particles") or (
            name == "hits.root" and "measurements.root" in names
        )
        return name in names or _event_of(name) in events or of_all_events or is_truth

    listing = mirror.pull(wanted)
    particles: dict[str, set[str]] = defaultdict(set)
    for name in (name for name in names if name.lower().endswith(_OF_TABLES)):
        for path in particle_files(PurePosixPath(mirror.remote.key, name)):
            particles[str(path.parent)].add(path.name)
    for key, own in particles.items():
        if key.partition("/")[0] == mirror.remote.key.partition("/")[0]:  # the same bucket
            Mirror(Remote.at(f"{mirror.remote.scheme}://{key}"), DOWNLOADS).pull(own.__contains__)
    return {name: entry.is_folder for name, entry in listing.items()}


def _event_of(name: str) -> str:
    """Of a file called `<event>-<kind>.csv`, or else nothing."""
    return name.rpartition("-")[0] if ".csv" in name.lower() else ""
