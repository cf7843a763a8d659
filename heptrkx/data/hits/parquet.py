"""Reading named columns of numbers from a Parquet file, a batch of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.data.hits.columns import Wanted, as_kind, locate, tidy_name
from heptrkx.errors import InputError, about

_ROWS, _BUFFER = 1 << 16, 1 << 20


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def list_columns(path: Path) -> set[str]:
    """The names of those that hold a list in each row."""
    with _opened(path) as file:
        return {tidy_name(x.name) for x in file.schema_arrow if hasattr(x.type, "value_field")}


def parquet_chunks(
    path: Path, wanted: Wanted, rows: int = _ROWS
) -> Iterator[dict[str, np.ndarray]]:
    """A column of lists comes with its lists joined."""
    with _opened(path) as file:
        names = file.schema_arrow.names
        places = locate(wanted, list(map(tidy_name, names)))
        sources = {key: names[at] for key, at in places.items()}
        columns = list(dict.fromkeys(sources.values()))
        for batch in file.iter_batches(rows, columns=columns, use_threads=False):
            yield {
                key: _numbers(batch[name], name, wanted.kinds[key]) for key, name in sources.items()
            }


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with about(path):
        try:
            import pyarrow
            from pyarrow import parquet
        except ImportError:
            raise InputError("reading Parquet needs pyarrow: pip install pyarrow") from None
        try:
            with parquet.ParquetFile(path, buffer_size=_BUFFER, pre_buffer=False) as file:
                yield file
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"is damaged, or not Parquet ({error})") from None


def _numbers(column: Any, name: str, kind: type) -> np.ndarray:
    if hasattr(column.type, "value_field"):
        column = column.flatten()
    if column.null_count:
        raise InputError(f"{name} has empty cells")
    return as_kind(name, column.to_numpy(zero_copy_only=False), kind, column.type)
