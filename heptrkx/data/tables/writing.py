"""Writing a table in pieces, as CSV, Parquet or ROOT by the name of its file."""

import gzip
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from heptrkx.data.tables.opening import PARQUET, ROOT, is_root, is_text
from heptrkx.errors import InputError, about, writing_to
from heptrkx.system.atomic import writing

_UNWRITTEN = {
    *(".feather", ".arrow", ".h5", ".hdf5", ".npz", ".npy", ".json"),
    *(".xlsx", ".tsv", ".zip", ".bz2", ".xz", ".zst"),
}
_OTHER_FORMATS = {*PARQUET, ROOT, *_UNWRITTEN}
_ROWS_AT_ONCE = 100_000


class Lists(NamedTuple):
    """A column with a list in each row. CSV leaves it out."""

    values: np.ndarray
    offsets: np.ndarray


def names_a_table(path: Path) -> bool:
    return path.suffix.lower() in {".csv", ".gz", *_OTHER_FORMATS}


def check_table_name(path: Path) -> None:
    """Refuse a name that promises a format which is not written, or whose library is missing."""
    if is_text(path) and (suffix := _inner_suffix(path)) in _OTHER_FORMATS:
        shown = suffix + ".gz" * (path.suffix.lower() == ".gz")
        raise InputError(
            f"{path}: cannot be written as {shown}; name it .csv, .csv.gz, .parquet or .root"
        )
    if is_root(path):
        from heptrkx.data.tables.root_file import import_uproot

        with about(path):
            import_uproot()


@contextmanager
def writing_csv(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """Open a file that takes its name only if the block succeeds."""
    if (suffix := _inner_suffix(path)) in _OTHER_FORMATS:
        raise InputError(f"{path}: this is written as CSV, not {suffix}; name it .csv or .csv.gz")
    with writing(path) as file, _compressing(path, file) as packed:
        yield packed


class TableWriter(ExitStack):
    """The file appears when this is closed without an error. A NaN is written as an empty value,
    except in ROOT, which has none."""

    def __init__(self, path: Path, tree: str) -> None:
        super().__init__()
        check_table_name(path)
        self._path, self._tree = path, tree
        self._file = self.enter_context(writing(path))
        self._format = self.enter_context(ExitStack())
        self._held: list[Any] = []
        self._write: Callable[[Any], object] | None = None

    def add(self, columns: Mapping[str, np.ndarray | Lists]) -> None:
        import pyarrow

        arrays = {}
        for name, column in columns.items():
            if not isinstance(column, Lists):
                arrays[name] = pyarrow.array(column, from_pandas=not is_root(self._path))
            elif not is_text(self._path):
                arrays[name] = pyarrow.LargeListArray.from_arrays(
                    column.offsets, pyarrow.array(column.values)
                )
        self._held.append(pyarrow.table(arrays))
        if sum(map(len, self._held)) >= _ROWS_AT_ONCE:
            self._flush()

    def finish(self) -> None:
        """Write all that is left, so that closing only has to give the file its name."""
        self._flush()
        with writing_to(self._path):
            self._format.close()
            self._file.flush()

    def _flush(self) -> None:
        import pyarrow

        if self._held:
            # Arrow writes stray bytes into a CSV file if a table's first chunk is empty.
            table, self._held = pyarrow.concat_tables(self._held).combine_chunks(), []
            with writing_to(self._path):
                self._write = self._write or self._begin(table)
                self._write(table)

    def _begin(self, first: Any) -> Callable[[Any], object]:
        from pyarrow import csv, parquet

        if is_root(self._path):
            from heptrkx.data.tables.root_file import tree_writer

            return self._format.enter_context(tree_writer(Path(self._file.name), self._tree))
        if not is_text(self._path):
            return self._format.enter_context(parquet.ParquetWriter(self._file, first.schema)).write
        file = self._format.enter_context(_compressing(self._path, self._file))
        file.write(f"{','.join(first.column_names)}\n".encode())
        return lambda table: csv.write_csv(table, file, csv.WriteOptions(include_header=False))


def _inner_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def _compressing(path: Path, file: IO[bytes]) -> Iterator[IO[bytes] | gzip.GzipFile]:
    if path.suffix.lower() != ".gz":
        yield file
        return
    with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as packed:
        yield packed
