"""Simulated events as TrackML's CSV files, made on all cores."""

import functools
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.hits.trackml_layers import layer_ids
from heptrkx.data.tables.writing import names_a_table, writing_csv
from heptrkx.errors import InputError, writing_to
from heptrkx.event.geometry import cartesian
from heptrkx.settings.sections import SimulationSettings
from heptrkx.simulation import fatras
from heptrkx.simulation.digitisation import Cells, digitise
from heptrkx.simulation.particles import as_columns, draw_particles, find_tables, particles_from
from heptrkx.simulation.simulator import collide, event_name
from heptrkx.simulation.telescope import collide_forwards
from heptrkx.system.atomic import replacing
from heptrkx.system.machine import cores_per_rank
from heptrkx.system.progress import progress
from heptrkx.system.workers import in_workers

_OWN_FILE = re.compile(r"event\d{9}-(hits|cells|truth|particles)\.csv")
_OWN_TRUTH = b"hit_id,particle_id,weight\n"


def write_raw(settings: SimulationSettings, folder: Path, overwrite: bool) -> dict[str, Any]:
    """An event depends on the seed and its number alone, so not on the number of cores."""
    cores, tables = 1, []
    if settings.generator == "acts":
        fatras.require_acts()
        cores = cores_per_rank(1)
        tables = find_tables(settings.particles_from) if settings.particles_from else []
    if any(path.parent.resolve() == folder.resolve() for path in tables):
        raise InputError(f"{folder}: holds the tables of particles; write to another folder")
    if names_a_table(folder) and not folder.is_dir():
        return _write_table(settings, folder, overwrite)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        _remove_earlier_events(folder, overwrite)
        write = functools.partial(_simulate_and_write, settings, tables, folder)
        sizes = in_workers(write, range(settings.events), cores)
        hits = sum(progress(sizes, "simulating", "event", total=settings.events))
    return {"events": settings.events, "hits": hits}


def _remove_earlier_events(folder: Path, overwrite: bool) -> None:
    """Remove the events of an earlier simulation, but never those from anywhere else."""
    for hits in (earlier := sorted(folder.glob("event*-hits.csv*"))):
        if not overwrite:
            raise InputError(f"{folder}: has events already; give --overwrite to replace them")
        truth = hits.with_name(hits.name.replace("-hits", "-truth"))
        with suppress(FileNotFoundError), truth.open("rb") as file:
            if _OWN_FILE.fullmatch(hits.name) and file.readline() == _OWN_TRUTH:
                continue
        raise InputError(f"{hits}: was not simulated by heptrkx; write to another folder")
    if earlier:  # the hits go first, since they mark an event as whole
        for path in (*earlier, *(x for x in folder.iterdir() if _OWN_FILE.fullmatch(x.name))):
            path.unlink(missing_ok=True)


def _write_table(settings: SimulationSettings, path: Path, overwrite: bool) -> dict[str, Any]:
    """All events in one plain table, with particle ids and no more truth."""
    if path.exists() and not overwrite:
        raise InputError(f"{path}: exists; give --overwrite to replace it")
    with writing_csv(path) as file, tempfile.TemporaryDirectory() as folder:
        counts = write_raw(settings, Path(folder), overwrite)
        for index in range(settings.events):
            stem = Path(folder, event_name(index))
            hits, truth = (pd.read_csv(f"{stem}-{x}.csv") for x in ("hits", "truth"))
            hits.insert(0, "event_id", index)
            hits["particle_id"] = truth["particle_id"]
            file.write(hits.to_csv(index=False, header=not index).encode())
    return counts


def _simulate_and_write(
    settings: SimulationSettings, tables: list[Path], folder: Path, index: int
) -> int:
    name, rng = event_name(index), np.random.default_rng([settings.seed, index])
    if settings.generator == "builtin":
        event, cells = collide(settings, name, rng), None
    elif settings.generator == "telescope":
        event, cells = collide_forwards(settings, name, rng), None
    else:
        if tables:
            particles = particles_from(tables, index, settings, rng)
        else:
            particles = draw_particles(settings, name, rng)
        crossings = fatras.crossings(particles, settings.field, rng)
        event, cells = digitise(name, crossings, particles, fatras.modules(), settings.noise, rng)
    write_event(event, folder, cells)
    return len(event.hits)


def write_event(event: RawEvent, folder: Path, cells: Cells | None = None) -> None:
    """As TrackML has it, with noise as particle 0. The hits come last, to mark it as whole."""
    hits, truth = event
    assert truth
    numbers, places = np.unique(hits.layer, return_inverse=True)
    volume_id, layer_id = np.array([layer_ids(x) for x in numbers], int).reshape(-1, 2)[places].T
    x, y, z = cartesian(hits.position).T
    tables: dict[str, Any] = {
        "truth": {"hit_id": hits.hit_id, "particle_id": np.maximum(truth.particle_id, 0)}
        | {"weight": truth.weight},
        "particles": {"particle_id": truth.particles["particle_id"]}
        | as_columns(dict(truth.particles))
        | {"nhits": truth.hit_counts()},
        "cells": cells,
        "hits": {"hit_id": hits.hit_id, "x": x, "y": y, "z": z}
        | {"volume_id": volume_id, "layer_id": layer_id, "module_id": hits.module_id},
    }
    for kind, columns in tables.items():
        path = folder / f"{hits.name}-{kind}.csv"
        if columns is None:
            continue
        table = pd.DataFrame(columns)
        if cells is not None:  # large events, for which a nanometre is enough
            table = table.round(dict.fromkeys(("x", "y", "z", "value"), 6))
        with replacing(path) as partial:
            table.to_csv(partial, index=False)
