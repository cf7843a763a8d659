"""Reading many samples together from tables that memory cannot hold.

One sample wants rows from all over a table, so alone it would read nearly all of it. Here each
table is cut into S blocks, and at each turn one block is read for all who wait. A sample joins
at every turn, and a request is complete S turns after it was made. So a turn finishes one sample,
and reads only one S-th of the tables.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any, TypeVar

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.rows import copy_rows, empty_rows
from heptrkx.data.store import paths
from heptrkx.data.store.tables import DiskTable, Table
from heptrkx.large_graphs.disk_sort import stable_order
from heptrkx.large_graphs.disk_sweep import Order, Sweep
from heptrkx.large_graphs.row_cache import RowCache
from heptrkx.large_graphs.row_requests import Reading, Request, read_at_once
from heptrkx.planning.read_ahead import ReadAhead
from heptrkx.system import native
from heptrkx.system.machine import return_freed_memory

log = logging.getLogger(__name__)

T = TypeVar("T")


def read_in_order(
    readings: Iterator[Reading[T]], plan: ReadAhead, dataset: Dataset
) -> Generator[T, None, None]:
    """Run the readings, which all read from `dataset`, and yield their results in order."""
    cached = []
    for name, table in (each for store in dataset.stores for each in store.tables.items()):
        if isinstance(table, DiskTable) and table.region:
            table.region.stays_mapped = plan.tables_fit
            cached += [table] if name == paths.NODE_FEATURES else []
    if not (plan.samples and native.is_available()):
        yield from map(read_at_once, readings)
        return
    with closing(_Disk(plan, cached)) as disk, ThreadPoolExecutor(1, "disk") as thread:
        tasks: deque[_Task] = deque()
        while (reading := next(readings, None)) is not None or tasks:
            due = [task for task in tasks if task.pending and not task.turns_left]
            turn = thread.submit(disk.turn, [x for task in tasks for x in task.take_turn()])
            if reading is not None:
                tasks.append(_Task(reading, disk))
            for task in due:
                task.advance()
            while tasks and not tasks[0].pending:
                yield tasks.popleft().results.pop()
            turn.result()


class _Pending:
    """A request of a table on disk."""

    def __init__(self, request: Request, sweep: Sweep, cache: RowCache | None) -> None:
        places = stable_order(request.rows)
        rows, self._places = request.rows.take(places), places.astype(np.int32)
        self._cache, self._count = cache, len(rows)
        if cache:
            slots = cache.slots(rows)
            kept, missing = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
            self._kept = slots.take(kept), self._places.take(kept)
            rows, self._places = rows.take(missing), self._places.take(missing)
        self.sweep, self.order = sweep, sweep.order(rows)

    def rows(self) -> np.ndarray:
        found = self.order.found
        out = empty_rows(self._count, found.shape[1:], found.dtype)
        copy_rows(found, None, out, self._places)
        if self._cache:
            copy_rows(self._cache.values, self._kept[0], out, self._kept[1])
            self._cache.offer(self.order.rows, found)
        return out


class _Disk:
    def __init__(self, plan: ReadAhead, cached: Sequence[Table]) -> None:
        self.blocks, self._is_direct, self._turns = plan.samples, plan.is_direct, 0
        self._sweeps: dict[Table, Sweep] = {}
        rows = sum(table.shape[0] for table in cached)
        caches = {x: RowCache(x, plan.cache_bytes * x.shape[0] // max(rows, 1)) for x in cached}
        self._caches = {table: cache for table, cache in caches.items() if len(cache.values)}
        self._closing = ExitStack()

    def ask(self, request: Request) -> _Pending | None:
        """Queue a request for the next sweeps. Return None if its table is not swept."""
        if not (isinstance(table := request.table, DiskTable) and table.region):
            return None
        if table not in self._sweeps:
            sweep = Sweep(table, self.blocks, self._is_direct)
            self._sweeps[table] = self._closing.enter_context(closing(sweep))
        return _Pending(request, self._sweeps[table], self._caches.get(table))

    def turn(self, pending: list[_Pending]) -> None:
        orders: dict[Sweep, list[Order]] = defaultdict(list)
        for each in pending:
            orders[each.sweep].append(each.order)
        for sweep, own in orders.items():
            sweep.serve(self._turns % self.blocks, own)
        self._turns += 1

    def close(self) -> None:
        read = sum(sweep.bytes_read for sweep in self._sweeps.values())
        log.debug("reading ahead took %d turns and read %.0f MB", self._turns, read / 1e6)
        self._closing.close()
        self._sweeps.clear()
        self._caches.clear()
        return_freed_memory()


class _Task:
    """A Reading under way. It has ended once nothing is pending."""

    def __init__(self, reading: Reading[Any], disk: _Disk) -> None:
        self._reading, self._disk = reading, disk
        self._answers: Any = None  # which is what starts a generator
        self.pending: dict[str, _Pending] = {}
        self.results: list[Any] = []  # its one result, for the caller to take
        self.advance()

    def take_turn(self) -> list[_Pending]:
        if not (self.pending and self.turns_left):
            return []
        self.turns_left -= 1
        return list(self.pending.values())

    def advance(self) -> None:
        """Run the reading until it must wait for the disk again."""
        for name in list(self.pending):
            self._answers[name] = self.pending.pop(name).rows()
        self.turns_left: int = self._disk.blocks
        while not self.pending:
            try:
                requests = self._reading.send(self._answers)
            except StopIteration as end:
                self.results, self._answers = [end.value], None
                return
            self._answers = {}
            for name in list(requests):
                if pending := self._disk.ask(request := requests.pop(name)):
                    self.pending[name] = pending
                else:
                    self._answers[name] = request.read()
