"""Moving the tables that training reads to where `data.store` and `data.feature_store` say.

The others, such as particle ids, are read seldom and stay on disk.
"""

import logging
import mmap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.store.reader import Store
from heptrkx.data.store.tables import ArrayTable, DiskTable, Table, table_bytes
from heptrkx.errors import InputError
from heptrkx.loading.shards import Shards
from heptrkx.loading.shared_memory import host_segment
from heptrkx.settings.sections import Config
from heptrkx.system.launch import Launch
from heptrkx.system.team import Team

log = logging.getLogger(__name__)

_EDGE_TARGETS = ("edges/labels", "edges/columns/weight")
_NEIGHBOURS = ("nodes/incoming", "nodes/outgoing", "edges/by_sender")


class Entry(NamedTuple):
    """One table, and every open store that has it: a file may be training and validation data."""

    name: str
    source: DiskTable
    stores: list[Store]


def held_bytes(config: Config, datasets: Iterable[Dataset], ranks: int, local_ranks: int) -> int:
    """What the store costs each rank, with a shared copy split among those that share it."""
    sharers = {"memory": 1, "shared": local_ranks, "sharded": ranks}
    return sum(
        table_bytes(entry.source) // sharers[mode]
        for mode, entries in _by_mode(config, datasets).items()
        for entry in entries
    )


def check_room(config: Config, held: int, room: int) -> None:
    """`room` is what the memory budget leaves of an idle process."""
    if held and held > room:
        modes = f"data.store={config.data.store}"
        if config.data.feature_store:
            modes += f" with data.feature_store={config.data.feature_store}"
        raise InputError(
            f"{modes} needs {held / 1e6:,.1f} MB a process for the data, but "
            f"runtime.memory_budget leaves {max(room, 0) / 1e6:,.1f} MB. Raise it, or use a store "
            "that holds less: shared (a copy a host), sharded (a copy in all) or disk (none)."
        )


@contextmanager
def placed(
    config: Config, datasets: Iterable[Dataset], team: Team, launch: Launch
) -> Iterator[None]:
    """Within this block the datasets read from the chosen places. All ranks enter together."""
    with ExitStack() as stack:
        for mode, entries in sorted(_by_mode(config, datasets).items()):
            sources = [entry.source for entry in entries]
            log.info("loading %.1f MB into a %s store", sum(map(table_bytes, sources)) / 1e6, mode)
            if mode == "shared":
                tables = _shared(sources, team, Path(config.data.shared_dir))
            elif mode == "sharded":
                tables = _sharded(sources, team, launch, stack)
            else:
                tables = _private(sources, team)
            for (name, source, stores), table in zip(entries, tables, strict=True):
                for store in stores:
                    store.tables[name] = table
                    stack.callback(store.tables.__setitem__, name, source)
        yield


def _by_mode(config: Config, datasets: Iterable[Dataset]) -> dict[str, list[Entry]]:
    data = config.data
    structure = ["edges/senders", "edges/receivers"]
    structure += _EDGE_TARGETS if config.model.task == "edge" else ()
    structure += _NEIGHBOURS if config.sampling.fanout else ()
    features = ["nodes/features", *["edges/features"] * data.edge_features]
    modes = dict.fromkeys(structure, data.store)
    modes |= dict.fromkeys(features, data.feature_store or data.store)
    found: dict[str, dict[tuple[Path, str], Entry]] = {}
    for store in (store for dataset in datasets for store in dataset.stores):
        for name, mode in modes.items():
            source = store.tables.get(name)
            if mode != "disk" and isinstance(source, DiskTable) and table_bytes(source):
                entries, key = found.setdefault(mode, {}), (store.path.resolve(), name)
                entries.setdefault(key, Entry(name, source, [])).stores.append(store)
    return {mode: list(entries.values()) for mode, entries in found.items()}


def _private(sources: Sequence[DiskTable], team: Team) -> Sequence[Table]:
    return team.together(lambda: [ArrayTable(each.read(0, each.shape[0])) for each in sources])


def _sharded(
    sources: Sequence[DiskTable], team: Team, launch: Launch, stack: ExitStack
) -> Sequence[Table]:
    shards = team.together(lambda: stack.enter_context(closing(Shards(launch))))
    return team.together(lambda: list(map(shards.add, sources)))


def _shared(sources: Sequence[DiskTable], team: Team, folder: Path) -> Sequence[Table]:
    """Each of a host's ranks reads its share of every table straight into the one copy."""
    pages = [-(-table_bytes(source) // mmap.PAGESIZE) for source in sources]
    starts = (np.cumsum([0, *pages]) * mmap.PAGESIZE).tolist()
    segment = host_segment(team, starts[-1], folder)

    def load(source: DiskTable, start: int) -> Table:
        array = np.ndarray(source.shape, source.dtype, segment.pages, start)
        low, high = (len(array) * (segment.place + end) // segment.sharers for end in (0, 1))
        source.read_into(array[low:high], low)
        return ArrayTable(array)

    return team.together(lambda: list(map(load, sources, starts)))
