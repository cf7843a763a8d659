"""Columns of numbers from a Parquet file, a batch of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from pyarrow import parquet

from heptrkx.data.tables.columns import Columns, Wanted, as_kind, locate, tidy_name
from heptrkx.errors import InputError

_ROWS, _BUFFER = 1 << 16, 1 << 20


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as file:
            fields = list(file.schema_arrow)
        self._stored = [field.name for field in fields]
        self.names = list(map(tidy_name, self._stored))
        self.lists = {tidy_name(field.name) for field in fields if _is_list(field.type)}

    def chunks(self, wanted: Wanted) -> Iterator[Columns]:
        sources = {key: self._stored[at] for key, at in locate(wanted, self.names).items()}
        by_row = any(tidy_name(name) in self.lists for name in sources.values())
        with self._opened() as file:
            columns = list(dict.fromkeys(sources.values()))
            for batch in file.iter_batches(
                1 if by_row else _ROWS, None, columns, use_threads=False
            ):
                yield {
                    key: _numbers(batch[name], name, key, wanted, by_row)
                    for key, name in sources.items()
                }

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with parquet.ParquetFile(self._path, buffer_size=_BUFFER, pre_buffer=False) as file:
                yield file
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"is damaged, or not Parquet ({error})") from None


def _is_list(stored: Any) -> bool:
    return hasattr(stored, "value_field")


def _numbers(column: Any, name: str, key: str, wanted: Wanted, by_row: bool) -> np.ndarray:
    is_scalar = by_row and not _is_list(column.type)
    if _is_list(column.type):
        column = column.flatten()
    if column.null_count and key not in wanted.with_gaps:
        raise InputError(f"{name} has empty cells")
    values = column.to_numpy(zero_copy_only=False)
    values = as_kind(name, values, wanted.kinds[key], key in wanted.with_gaps, column.type)
    return values.reshape(()) if is_scalar else values
