"""Tables of numbers of any length, read block by block from CSV or from an array in an npz."""

import io
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Protocol

import numpy as np

from heptrkx.data.formats import containers, npz
from heptrkx.errors import InputError

_BLOCK_BYTES = 1 << 22
_MOST_STREAMS = 4  # columns of an array that is saved column by column, each read on its own
_MOST_TURNED = 1 << 26  # bytes of such an array with more columns, which is read whole


class Blocks(Protocol):
    name: str
    width: int

    def count(self) -> int:
        """Its rows. This may take a pass over them."""

    def __iter__(self) -> Iterator[np.ndarray]:
        """Each is [rows, width]."""


class CsvBlocks:
    def __init__(self, path: Path, name: str, dtype: type) -> None:
        self._path, self.name, self._dtype = path, name, dtype
        self.width = next((block.shape[1] for block in self._parsed()), 0)

    def count(self) -> int:
        return sum(map(len, self))

    def __iter__(self) -> Iterator[np.ndarray]:
        for block in self._parsed():
            if block.shape[1] != self.width:
                raise InputError(
                    f"{self.name} has rows of {self.width} and {block.shape[1]} values"
                )
            yield block

    def _parsed(self) -> Iterator[np.ndarray]:
        # Not in pandas' own chunks, which cut a chunk's first row short if it has too many values.
        import pandas as pd

        with containers.opened(self._path) as file:
            text, lines = io.TextIOWrapper(file, "utf-8-sig"), 0
            try:
                while block := text.read(_BLOCK_BYTES):
                    block += (rest := text.readline(_BLOCK_BYTES))
                    if len(rest) == _BLOCK_BYTES:
                        raise ValueError(f"a line is longer than {_BLOCK_BYTES:,} characters")
                    if not block.isspace():
                        separator = next((x for x in ";\t" if x in block), ",")
                        data = io.BytesIO(block.encode())
                        table = pd.read_csv(data, sep=separator, header=None, dtype=self._dtype)
                        yield table.to_numpy()
                    lines += block.count("\n")
            except (ValueError, OverflowError, EOFError) as error:
                where = f" after line {lines:,}" if lines else ""
                raise InputError(
                    f"{self.name} is not a whole table of numbers{where} ({str(error).strip()})"
                ) from None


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
