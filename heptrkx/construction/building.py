"""Raw events into a store, by any construction."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from heptrkx.construction.cuts import warn_of_losses
from heptrkx.construction.method import Construction
from heptrkx.data.hits.reading import RawData, require_raw
from heptrkx.data.ingest import Input, Report, ingest
from heptrkx.data.inspection import report_written
from heptrkx.data.messages import tell
from heptrkx.data.opening import cached_store
from heptrkx.data.store.reader import Store
from heptrkx.data.store.writer import check_output
from heptrkx.graph import EventGraph
from heptrkx.settings.data import READING, DataSettings
from heptrkx.settings.values import DataSource
from heptrkx.system.machine import cores_per_rank
from heptrkx.system.team import Team, launched_team


def build_graphs(
    data: DataSource,
    path: Path,
    fit: Callable[[RawData], Construction],
    reading: DataSettings,
    workers: int | None,
    overwrite: bool,
) -> dict[str, Any]:
    """Write a store, and describe it with the construction's figures."""
    team = launched_team(workers)
    raw = team.together(lambda: require_raw(data, reading))
    team.from_first(lambda: check_output(path, overwrite))
    _write(raw, team.from_first(lambda: fit(raw)), reading, path, team)
    result = team.from_first(lambda: report_written(path))
    warn_of_losses(result)
    return result


def cached_graphs(
    raw: RawData, construction: Construction, reading: DataSettings, sharers: int = 1
) -> Store:
    """Built on this host, by one of `sharers` processes that each build events of their own."""
    stamps = [(each.stamp(), each.alone) for each in raw.inputs]
    key = [stamps, construction.identity(), reading.model_dump(include={*READING, "skip_bad"})]
    team, what = Team(cores_per_rank(sharers)), f"the graphs of {raw.label}"
    store = cached_store(key, what, lambda path: _write(raw, construction, reading, path, team))
    tell(store.notes)
    return store


def _write(
    raw: RawData, construction: Construction, reading: DataSettings, path: Path, team: Team
) -> None:
    raw = raw if construction.reads_cells else raw.without_cells()
    ingest(
        raw.inputs,
        functools.partial(_produce, raw._replace(inputs=[]), construction, reading),
        path,
        settings=[construction.identity(), reading.model_dump(include=set(READING))],
        skip_bad=reading.skip_bad,
        team=team,
        summarise=construction.notes,
    )


def _produce(
    raw: RawData, construction: Construction, reading: DataSettings, source: Input, report: Report
) -> Iterator[EventGraph]:
    for event in raw.checked(source, reading):
        yield from construction.graphs(event, report)
