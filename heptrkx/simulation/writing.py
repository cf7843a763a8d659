"""Simulated events as a store, as a cached dataset, or as raw CSV files."""

from pathlib import Path
from typing import Any

from heptrkx.data.dataset import Dataset
from heptrkx.data.hits.trackml import write_event
from heptrkx.data.inspection import report_written
from heptrkx.data.opening import cached_store
from heptrkx.data.store.encoding import encode
from heptrkx.data.store.writer import check_output, write_store
from heptrkx.errors import InputError, cause_of
from heptrkx.settings.sections import SimulationSettings
from heptrkx.simulation.simulator import simulated_events, simulated_graphs


def write_graphs(settings: SimulationSettings, path: Path, overwrite: bool) -> dict[str, Any]:
    check_output(path, overwrite)
    notes = {"simulation": settings.model_dump()}
    write_store(map(encode, simulated_graphs(settings)), path, notes)
    return report_written(path)


def write_raw(settings: SimulationSettings, folder: Path, overwrite: bool) -> dict[str, Any]:
    hits = 0
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not overwrite and any(folder.glob("event*-hits.csv")):
            raise InputError(f"{folder}: has events already; give --overwrite to replace them")
        for event, _ in simulated_events(settings):
            write_event(event, folder)
            hits += len(event.hit_id)
    except OSError as error:
        raise InputError(f"{folder}: cannot write: {cause_of(error)}") from None
    return {"events": settings.events, "hits": hits}


def simulated_dataset(settings: SimulationSettings) -> Dataset:
    what = f"{settings.events} simulated events"
    graphs = map(encode, simulated_graphs(settings))
    store = cached_store(settings.model_dump(), what, lambda path: write_store(graphs, path))
    return Dataset([store], "simulation")
