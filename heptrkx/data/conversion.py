"""Graph files, or graphs from Python, into one store."""

import dataclasses
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.data.formats.arrays import Arrays
from heptrkx.data.formats.fields import to_graph
from heptrkx.data.inspection import report_written
from heptrkx.data.messages import counted, held_messages, tell
from heptrkx.data.opening import convert_files
from heptrkx.data.sources import expand
from heptrkx.data.store.encoding import encode
from heptrkx.data.store.writer import check_output, write_store
from heptrkx.errors import InputError
from heptrkx.event.graph import EventGraph
from heptrkx.settings.data import DataSettings
from heptrkx.settings.values import DataSource
from heptrkx.system.progress import progress
from heptrkx.system.team import launched_team

log = logging.getLogger(__name__)


def convert(
    data: DataSource | Iterable[Any],
    path: Path,
    settings: DataSettings,
    workers: int | None = None,
    overwrite: bool = False,
    budget: int | None = None,
    float16: bool = False,
) -> dict[str, Any]:
    """Write a store, and describe it."""
    items = iter([data] if isinstance(data, str | os.PathLike | EventGraph | Mapping) else data)
    first = list(itertools.islice(items, 1))
    if first and isinstance(first[0], str | os.PathLike):
        team = launched_team(1 if budget else workers)
        files = team.together(lambda: expand([*first, *items]))
        team.from_first(lambda: check_output(path, overwrite))
        convert_files(files, path, settings, team, budget, float16)
        return team.from_first(lambda: _report(path, float16))
    if budget:
        raise InputError("memory_budget is for files; these graphs are in memory already")
    check_output(path, overwrite)
    with held_messages() as held:
        graphs = graphs_from(itertools.chain(first, items), settings)
        write_store((encode(graph, float16) for graph in graphs), path)
    tell({"messages": counted([held])})
    return _report(path, float16)


def _report(path: Path, float16: bool) -> dict[str, Any]:
    report = report_written(path)
    if float16 and report["coordinates"]:
        log.warning(
            "%s: float16 keeps three digits, so the hits' positions have moved by up to half a "
            "millimetre a metre. That is too coarse for tracking.",
            path,
        )
    return report


def graphs_from(items: Iterable[Any], settings: DataSettings) -> Iterator[EventGraph]:
    apart = itertools.chain.from_iterable(
        item.to_data_list() if hasattr(item, "to_data_list") else [item] for item in items
    )
    for number, item in enumerate(progress(apart, "writing", "graph")):
        try:
            graph = item if isinstance(item, EventGraph) else _from_object(item, settings)
        except InputError as error:
            raise InputError(f"graph {number}: {error}") from None
        coordinates = settings.resolve_coordinates(graph.coordinates)
        yield dataclasses.replace(
            graph, name=graph.name or f"event{number:09d}", coordinates=coordinates
        )


def _from_object(item: Any, settings: DataSettings) -> EventGraph:
    from_torch = hasattr(item, "to_dict")
    values = item.to_dict() if from_torch else item._asdict() if hasattr(item, "_asdict") else item
    if not isinstance(values, Mapping):
        raise InputError(f"is a {type(item).__name__}, not an EventGraph or a dict of arrays")
    if np.size(values.get("n_node", 0)) > 1:
        raise InputError(f"n_node is {values['n_node']}: give a batch's graphs one by one")
    graph = to_graph(
        Arrays.of({k: v for k, v in values.items() if k != "name"}), settings, from_torch
    )
    return dataclasses.replace(graph, name=str(values.get("name", "")))
