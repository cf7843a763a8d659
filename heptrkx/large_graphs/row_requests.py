"""Work that asks for rows and waits for them, so that its caller may choose how they are read."""

from collections.abc import Generator
from typing import NamedTuple, TypeVar

import numpy as np

from heptrkx.data.rows import widened
from heptrkx.data.store.reader import Store
from heptrkx.data.store.tables import Table

T = TypeVar("T")


class Request(NamedTuple):
    table: Table
    rows: np.ndarray

    @classmethod
    def of(cls, store: Store, path: str, graph_id: int, rows: np.ndarray) -> "Request":
        """`rows` count within the graph."""
        return cls(store.tables[path], store.table_rows(path, graph_id, rows))

    def read(self) -> np.ndarray:
        return widened(self.table.gather(self.rows))


# It yields requests by name, is sent their rows under the same names, and returns a T. Whoever
# runs it may empty the requests.
Reading = Generator[dict[str, Request], dict[str, np.ndarray], T]


def read_at_once(reading: Reading[T]) -> T:
    try:
        requests = next(reading)
        while True:
            requests = reading.send({name: each.read() for name, each in requests.items()})
    except StopIteration as end:
        return end.value
