"""TrackML: an event's `-hits`, `-cells`, `-truth` and `-particles` CSV files."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from heptrkx.data.hits.cells import clusters_of, read_cells
from heptrkx.data.hits.event_files import Files, by_kind, events_among
from heptrkx.data.hits.raw_event import RawEvent, check_unique, event_of, with_truth
from heptrkx.data.hits.table_columns import EVENT_NAMES, has_positions, header_names
from heptrkx.data.indexing import rows_of
from heptrkx.data.ingest import Input
from heptrkx.data.particle_files import particles_beside
from heptrkx.data.tables.csv_file import CsvFile, read_table
from heptrkx.errors import InputError, about
from heptrkx.event.graph import NOISE
from heptrkx.settings.data import DataSettings

NAME = "TrackML"
TRUTH_FILES = ("truth", "particles")
_KINDS = ("hits", "cells", *TRUTH_FILES)
_HITS = {"hit_id": int, "x": float, "y": float, "z": float, "volume_id": int, "layer_id": int}
_EVENT_COLUMNS = ("event_id", *EVENT_NAMES)
_MOMENTUM = ("px", "py", "pz")


def find(chosen: Sequence[Path], settings: DataSettings) -> list[Input]:
    """With data.columns, a `-hits.csv` that has no truth file beside it is a plain table."""
    events = [
        files
        for files in events_among(chosen, _KINDS).values()
        if settings.columns is None or "truth" in files
    ]
    with_hits = [files for files in events if "hits" in files]
    if with_hits and _is_plain(with_hits[0], settings):
        return []
    if events and not with_hits and particles_beside(chosen):  # they belong to other tables
        return []
    return [
        Input(files.get("hits", next(iter(files.values()))), list(files.values()))
        for files in events
    ]


def _is_plain(files: Files, settings: DataSettings) -> bool:
    """Whether a file that is named like TrackML's hits has the columns of another table."""
    if files.keys() & {"truth", "cells"}:
        return False
    try:
        names = CsvFile(files["hits"], header_names(settings)).names
    except InputError:
        return False  # reading it will say what is wrong
    has_more = bool({*names} & {*_EVENT_COLUMNS, "particle_id"})
    return has_positions(names, settings) and (has_more or not _HITS.keys() <= {*names})


def read(source: Input, settings: DataSettings) -> Iterator[RawEvent]:
    name, files = by_kind(source.files, _KINDS)
    with ThreadPoolExecutor(1) as beside:
        cells = beside.submit(read_cells, files["cells"], "ch") if "cells" in files else None
        table = _hits(files)
        with about(source.path):
            event = event_of(_named(name, table), table, settings.units)
    if cells:
        chunks = cells.result()
        with about(files["cells"]):
            event = event.with_clusters(clusters_of(chunks, event.hits.hit_id))
    yield _with_truth(event, files, settings) if "truth" in files or "hits" not in files else event


def _hits(files: Files) -> dict[str, np.ndarray]:
    if "hits" in files:
        remedy = "To read it as a plain table, name its columns: --set data.columns.x=NAME"
        optional: dict[str, type] = dict.fromkeys(("module_id", *_EVENT_COLUMNS), int)
        return read_table(files["hits"], _HITS, optional, remedy)
    if stray := files.get("truth") or files.get("cells"):
        raise InputError(f"{stray}: its event has no -hits.csv file")
    return {name: np.zeros(0, kind) for name, kind in _HITS.items()}  # of particles alone


def _named(name: str, table: dict[str, np.ndarray]) -> str:
    """An event id in a column wins over any number in the file's name."""
    ids = np.unique(next((table[key] for key in _EVENT_COLUMNS if key in table), []))
    if len(ids) > 1:
        raise InputError(
            f"has {len(ids)} events, but TrackML's files hold one each. Split them, or put any "
            "particle_id on the hits' rows and move the -truth and -cells files away"
        )
    own = f"event{int(ids[0]):09d}" if len(ids) else name
    return name if own == name else f"{own}-{name}"


def _with_truth(event: RawEvent, files: Files, settings: DataSettings) -> RawEvent:
    truth = _truth(event, files) if "truth" in files else {"particle_id": event.hits.hit_id}
    noise = (truth["particle_id"] == (settings.noise_id or 0)) | (truth["particle_id"] < 0)
    particle_id = np.where(noise, NOISE, truth["particle_id"])
    given, weight = (event, particle_id, settings.units), truth.get("weight")
    if "particles" not in files:
        at_hits = {name: truth[f"t{name}"] for name in _MOMENTUM if f"t{name}" in truth}
        return with_truth(*given, None, at_hits if len(at_hits) == 3 else None, weight)
    columns = {"particle_id": int} | dict.fromkeys(_MOMENTUM, float)
    listed = read_table(files["particles"], columns, dict.fromkeys(("vx", "vy", "vz", "q"), float))
    with about(files["particles"]):
        if len(strays := np.setdiff1d(particle_id, np.append(listed["particle_id"], NOISE))):
            raise InputError(f"lacks particle_id {strays[0]}, which {files['truth'].name} has")
        real = (listed["particle_id"] != (settings.noise_id or 0)) & (listed["particle_id"] >= 0)
        return with_truth(*given, {k: v[real] for k, v in listed.items()}, None, weight)


def _truth(event: RawEvent, files: Files) -> dict[str, np.ndarray]:
    """In the order of the event's hits."""
    optional = dict.fromkeys(("weight", "tpx", "tpy", "tpz"), float)
    truth = read_table(files["truth"], {"hit_id": int, "particle_id": int}, optional)
    with about(files["truth"]):
        check_unique("hit_id", truth["hit_id"])
        if len(strays := np.setdiff1d(truth["hit_id"], event.hits.hit_id)):
            raise InputError(f"hit_id {strays[0]} has truth, but is not in {files['hits'].name}")
        if len(lacking := np.setdiff1d(event.hits.hit_id, truth["hit_id"])):
            raise InputError(f"hit_id {lacking[0]} has no truth; is the file truncated?")
    rows = rows_of(event.hits.hit_id, truth["hit_id"])
    return {name: column[rows] for name, column in truth.items()}
