"""Tables of numbers of any length, read block by block from CSV or from an array in an npz."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Protocol

import numpy as np

from heptrkx.data.formats import containers, npz
from heptrkx.data.tables.columns import Wanted
from heptrkx.errors import InputError, about

_BLOCK_BYTES = 1 << 22
_MOST_STREAMS = 4  # columns of an array that is saved column by column, each read on its own
_MOST_TURNED = 1 << 26  # bytes of such an array with more columns, which is read whole


class Blocks(Protocol):
    name: str
    width: int

    def count(self) -> int:
        """Its rows. This may take a pass over them."""

    def __iter__(self) -> Iterator[np.ndarray]:
        """Yield blocks of [rows, width]."""


class CsvBlocks:
    def __init__(self, path: Path, name: str, dtype: type) -> None:
        from heptrkx.data.tables.csv_file import CsvFile

        self._file, self.name, self._dtype = CsvFile(path, ()), name, dtype
        with about(name):
            self.width = 0 if self._file.is_empty else len(self._file.names)

    def count(self) -> int:
        return sum(map(len, self))

    def __iter__(self) -> Iterator[np.ndarray]:
        if not self.width:
            return
        places = {f"column {at}": at for at in range(self.width)}
        kind = int if np.issubdtype(self._dtype, np.integer) else float
        with_gaps = places.keys() if kind is float else ()  # which mean unlabelled, or are refused
        wanted = Wanted(dict.fromkeys(places, kind), places, places, with_gaps=with_gaps)
        with about(self.name), np.errstate(over="ignore"):
            for chunk in self._file.chunks(wanted):
                yield np.stack(list(chunk.values()), axis=1, dtype=self._dtype)


class NpzBlocks:
    """With `turned` the array's columns are the rows, as in `edge_index`."""

    def __init__(self, path: Path, file_name: str, array: str, turned: bool = False) -> None:
        self._path, self._entry, self.name = path, f"{array}.npy", f"{file_name}: {array}"
        with _archive(path) as archive, archive.open(self._entry) as file:
            shape, by_column, self._dtype = npz.header(file, self.name)
            self._start, stored = file.tell(), archive.sizes[self._entry] - file.tell()
        if self._dtype.kind not in "biuf" or len(shape) not in (1, 2):
            raise InputError(f"{self.name} must be a table of numbers, not {self._dtype} {shape}")
        npz.check_whole(self.name, shape, self._dtype, stored)
        self._rows, self.width = (*shape, 1)[:2][:: -1 if turned else 1]
        self._by_column = by_column != turned
        if self._by_column and self.width > _MOST_STREAMS and stored > _MOST_TURNED:
            raise InputError(
                f"{self.name} is saved column by column, so it cannot be read in blocks of rows; "
                "save np.ascontiguousarray of it"
            )

    def count(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[np.ndarray]:
        size = self._dtype.itemsize
        with _archive(self._path) as archive, ExitStack() as stack:
            apart = self._by_column and self.width <= _MOST_STREAMS
            files = [
                stack.enter_context(archive.open(self._entry))
                for _ in range(self.width if apart else 1)
            ]
            for column, file in enumerate(files):
                # By reading, so that the last stream checks the entry's CRC.
                skipped = self._start + column * self._rows * size
                for at in range(0, skipped, _BLOCK_BYTES):
                    file.read(min(_BLOCK_BYTES, skipped - at))

            def read(file: IO[bytes], *shape: int) -> np.ndarray:
                if len(data := file.read(math.prod(shape) * size)) < math.prod(shape) * size:
                    raise InputError(f"{self.name} is truncated")
                return np.frombuffer(data, self._dtype).reshape(shape)

            if self._by_column and not apart:
                yield read(files[0], self.width, self._rows).T
                return
            stride = max(1, _BLOCK_BYTES // max(1, self.width * size))
            for start in range(0, self._rows, stride):
                rows = min(stride, self._rows - start)
                if apart:
                    yield np.stack([read(file, rows) for file in files]).T
                else:
                    yield read(files[0], rows, self.width)


def arrays_in(path: Path) -> list[str]:
    with _archive(path) as archive:
        return [name.removesuffix(".npy") for name in archive.sizes]


@contextmanager
def _archive(path: Path) -> Iterator[containers.Zip]:
    with path.open("rb") as file, containers.Zip(file, any_size=True) as archive:
        yield archive
