"""Where the table of particles that belongs to a table of hits may be."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import TypeVar

P = TypeVar("P", bound=PurePath)

_RENAMINGS = (
    ("reco.tracker_hits", "truth.particles"),
    ("tracker_hits", "particles"),
    ("hits", "particles"),
    ("Hits", "Particles"),
    ("HITS", "PARTICLES"),
)
_MOST_FOLDERS = 3  # whose names differ too, as in ColliderML's X_particles/data/X_particles/
_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".parquet", ".root")


def particle_files(hits: P) -> Iterator[P]:
    """Yield the paths that say `particles` where this says `hits`, or after its name."""
    stem = PurePath(hits.name.removesuffix(".gz")).stem
    suffixes = list(dict.fromkeys((hits.name.removeprefix(stem), *_SUFFIXES)))
    for old, new in _RENAMINGS:
        for depth in range(min(_MOST_FOLDERS + 1, len(hits.parents))):
            above = hits.parents[depth]
            own = str(hits.parent.relative_to(above) / stem)
            if old in own:
                yield from (above / f"{own.replace(old, new)}{suffix}" for suffix in suffixes)
    for mark in "-_.":
        yield from (hits.with_name(f"{stem}{mark}particles{suffix}") for suffix in suffixes)


def particles_beside(tables: Sequence[Path]) -> dict[Path, Path]:
    """Return the table of particles of each of these tables that has one.

    A file that is called just `particles` belongs to the only other table, if there is only one.
    """

    @functools.cache
    def names_in(folder: Path) -> dict[str, str]:
        with suppress(OSError):
            return {name.lower(): name for name in sorted(os.listdir(folder))}
        return {}

    found, absolute = {}, {Path(os.path.abspath(path)): path for path in tables}
    others = [path for path in tables if not path.name.lower().startswith("particles.")]
    for whole, path in absolute.items():
        candidates = list(particle_files(whole))
        if others == [path]:
            candidates += [whole.with_name(f"particles{suffix}") for suffix in _SUFFIXES]
        for candidate in candidates:
            if name := names_in(candidate.parent).get(candidate.name.lower()):
                found[path] = absolute.get(candidate.with_name(name), candidate.with_name(name))
                break
    return found
