"""Simulated events as a store, or as a cached dataset."""

from pathlib import Path
from typing import Any

from heptrkx.data.dataset import Dataset
from heptrkx.data.inspection import report_written
from heptrkx.data.opening import cached_store
from heptrkx.data.store.encoding import encode
from heptrkx.data.store.writer import check_output, write_store
from heptrkx.errors import InputError
from heptrkx.settings.sections import SimulationSettings
from heptrkx.simulation.simulator import simulated_graphs


def write_graphs(settings: SimulationSettings, path: Path, overwrite: bool) -> dict[str, Any]:
    _require_builtin(settings)
    check_output(path, overwrite)
    notes = {"simulation": settings.model_dump()}
    write_store(map(encode, simulated_graphs(settings)), path, notes)
    return report_written(path)


def simulated_dataset(settings: SimulationSettings) -> Dataset:
    _require_builtin(settings)
    what = f"{settings.events} simulated events"
    graphs = map(encode, simulated_graphs(settings))
    store = cached_store(settings.model_dump(), what, lambda path: write_store(graphs, path))
    return Dataset([store], "simulation")


def _require_builtin(settings: SimulationSettings) -> None:
    if settings.generator != "builtin":
        raise InputError(
            f"simulation.generator={settings.generator} makes raw hits and not graphs: "
            f"heptrkx simulate -o FOLDER --raw --generator {settings.generator} --events N"
        )
