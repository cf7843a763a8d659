"""ColliderML: Parquet with a row for each event and a list in each column.

Hits and particles are in separate files, in one folder or in two side by side.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from heptrkx.data.downloads import particle_files
from heptrkx.data.hits.columns import Wanted
from heptrkx.data.hits.parquet import is_parquet, list_columns, parquet_chunks
from heptrkx.data.hits.plain_table import event_name, wanted_columns
from heptrkx.data.hits.raw_event import RawEvent, Table, event_of, with_truth
from heptrkx.data.ingest import Input
from heptrkx.errors import InputError, about
from heptrkx.graph import NOISE
from heptrkx.settings.data import DataSettings

NAME = "ColliderML"
_PARTICLES = {"event_id": int, "particle_id": int} | dict.fromkeys(("px", "py", "pz", "vz"), float)


def find(chosen: Sequence[Path], settings: DataSettings) -> list[Input]:
    lists = {path: list_columns(path) for path in chosen if is_parquet(path)}
    position = wanted_columns(settings).names("xyz")
    hits = [
        path
        for path, names in lists.items()
        if names and position <= names and "calo_hits" not in path.name
    ]
    return [Input(path, [path, *_particles_of(path)], alone=len(hits) == 1) for path in hits]


def read(source: Input, settings: DataSettings) -> Iterator[RawEvent]:
    wanted = wanted_columns(settings)
    if "module_id" not in wanted.given and "surface_id" in list_columns(source.path):
        wanted = wanted._replace(given={**wanted.given, "module_id": "surface_id"})
    particles = _Particles(source.files[1]) if source.files[1:] else None
    for row, table in enumerate(parquet_chunks(source.path, wanted, rows=1)):
        event_id = int(table.pop("event_id", [row])[0])
        listed = particles.of(event_id) if particles else None
        with about(f"{source.path}: event {event_id}"):
            _check_lengths(table)
            event = event_of(event_name(source, event_id), table, settings.units)
            if "particle_id" in table:
                ids = table["particle_id"]
                ids = np.where((ids < 0) | (ids == settings.noise_id), NOISE, ids)
                event = with_truth(event, ids, settings.units, listed)
        yield event


def _particles_of(hits: Path) -> list[Path]:
    """The file of particles whose name and folder are the hits', but for what they hold."""
    return [path for path in particle_files(hits) if path.exists()][:1]


def _check_lengths(table: Table) -> None:
    lengths = {name: len(values) for name, values in table.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"its lists differ in length: {lengths}")


class _Particles:
    """Reads on from where it was, and starts again only for an event that is out of order."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows: Iterator[dict[str, np.ndarray]] = iter(())

    def of(self, event_id: int) -> Table:
        for _ in range(2):
            for table in self._rows:
                if table.pop("event_id")[0] == event_id:
                    with about(f"{self._path}: event {event_id}"):
                        _check_lengths(table)
                    return table
            self._rows = parquet_chunks(self._path, Wanted(_PARTICLES, _PARTICLES), rows=1)
        raise InputError(f"{self._path}: has no event {event_id}, which the file of hits has")
