"""Any table of hits in CSV, Parquet or ROOT: a row a hit, or a row an event with a list in each
column, as ColliderML has it. A table of particles may lie beside it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from heptrkx.data.hits.raw_event import RawEvent, Table, event_of, placed_rows
from heptrkx.data.hits.shared_hits import first_rows
from heptrkx.data.hits.table_columns import (
    RUN,
    columns_among,
    feature_keys,
    has_positions,
    header_names,
)
from heptrkx.data.hits.table_truth import ParticleTable, particle_trees, with_table_truth
from heptrkx.data.hits.unnamed_events import refuse_unnamed_events
from heptrkx.data.ingest import Input
from heptrkx.data.particle_files import particles_beside
from heptrkx.data.tables.events import events_of
from heptrkx.data.tables.opening import PARQUET, ROOT, is_root, is_text, open_table
from heptrkx.errors import InputError, about
from heptrkx.event.graph import NOISE
from heptrkx.settings.data import DataSettings

NAME = "table of hits"
_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", *PARQUET, ROOT)
_NOT_HITS = ("readme", "license", "licence")
_NAME_THE_EVENTS = (
    ". If the table holds several events, name the column that tells them apart: "
    "--set data.columns.event_id=NAME"
)


def find(chosen: Sequence[Path], settings: DataSettings) -> list[Input]:
    tables = [path for path in chosen if _is_table(path)]
    if not tables and settings.columns and len(chosen) == 1:
        tables = list(chosen)
    beside = particles_beside(tables)
    of_particles = set(beside.values())
    tables = _without_other_lists([x for x in tables if x not in of_particles], settings)
    return [
        Input(path, [path, beside[path]] if path in beside else [path], alone=len(tables) == 1)
        for path in tables
    ]


def read(source: Input, settings: DataSettings) -> Iterator[RawEvent]:
    with about(source.path), ExitStack() as stack:
        tree, particle_tree = settings.tree, None
        if is_root(source.path):
            tree, particle_tree = particle_trees(source.path, settings.tree)
        table = open_table(source.path, header_names(settings), tree)
        wanted, particles = columns_among(table.names, settings, source.with_truth), None
        refuse_unnamed_events(table, wanted)
        if table.lists and not wanted.names(["weight"]) & {*table.lists}:  # an event's weight
            wanted = wanted.only(wanted.kinds.keys() - {"weight"})
        if "particle_id" in wanted.kinds and (particle_tree or source.files[1:]):
            path = source.path if particle_tree else source.files[1]
            particles = stack.enter_context(ParticleTable(path, particle_tree, settings))
            wanted = wanted.only(wanted.kinds.keys() - particles.keys)
        if table.lists and settings.noise_id is None and "tracker_hits" in _last_names(source.path):
            settings = settings.model_copy(update={"noise_id": NOISE})  # ACTS counts from 0
        events = events_of(table, wanted, may_read_twice=not is_text(source.path))
        for event_id, columns in stack.enter_context(closing(events)):
            with nullcontext() if event_id is None else about(f"event {event_id}"):
                event, own, hit = hits_of(event_name(source, event_id), columns, settings)
                if "particle_id" in own:
                    listed = particles.of(event_id, own["particle_id"]) if particles else None
                    event = with_table_truth(event, own, hit, listed, settings)
            yield event


def hits_of(
    name: str, columns: Table, settings: DataSettings
) -> tuple[RawEvent, Table, np.ndarray]:
    """Return the event without truth, the rows that have a position, and the hit that each is."""
    if len(runs := np.unique(columns.get(RUN, []))) > 1:
        raise InputError(
            f"has hits of runs {runs[0]:.0f} and {runs[1]:.0f}, so this id is of several events. "
            "Give each run a file, or name a column of unique ids with data.columns.event_id"
        )
    remedy = "" if "event_id" in columns else _NAME_THE_EVENTS
    placed = placed_rows(columns)
    columns = {"hit_id": np.arange(len(placed)), **columns}
    if not placed.all():
        columns = {key: values[placed] for key, values in columns.items()}
    first = first_rows(columns, remedy)
    is_first = first == np.arange(len(first))
    of_hits = columns if is_first.all() else {key: x[is_first] for key, x in columns.items()}
    hits = replace(event_of(name, of_hits, settings.units).hits, unplaced=int((~placed).sum()))
    if keys := feature_keys(settings):
        hits = replace(hits, features=np.column_stack([of_hits[key] for key in keys]))
    return RawEvent(hits), columns, (np.cumsum(is_first) - 1)[first]


def event_name(source: Input, event_id: int | None) -> str:
    """Several files may each count their events from 0, so those keep the file's name too."""
    stem = Path(source.path.name.removesuffix(".gz")).stem
    if event_id is None:
        return stem
    return f"event{event_id:09d}" if source.alone else f"event{event_id:09d}-{stem}"


def _last_names(path: Path) -> str:
    return f"{path.absolute().parent.name}/{path.name}"


def _is_table(path: Path) -> bool:
    name = path.name.lower().removesuffix(".gz")
    return name.endswith(_SUFFIXES) and not name.startswith(_NOT_HITS)


def _without_other_lists(tables: list[Path], settings: DataSettings) -> list[Path]:
    """ColliderML keeps its tracks and its calorimeter's hits in the folder of its tracker's."""
    of_hits, others = False, set()
    for path in (path for path in tables if path.suffix.lower() in PARQUET):
        try:
            table = open_table(path, ())
        except InputError:
            continue  # reading it will say what is wrong
        if has_positions(table.names, settings) and "calo_hits" not in path.name:
            of_hits = of_hits or bool(table.lists)
        elif table.lists:
            others.add(path)
    return [x for x in tables if not (of_hits and (x in others or is_text(x)))]
