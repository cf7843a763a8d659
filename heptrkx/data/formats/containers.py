"""Opening gzip and zip files without trusting the sizes that they declare."""

import gzip
import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Self

from heptrkx.errors import InputError, about, cause_of
from heptrkx.event.graph import MAX_EDGES, MAX_NODES

MAX_BYTES = 4 << 30  # of one file's arrays, one record or one table, unpacked
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError)
_BLOCK = 1 << 24
_NODE_ARRAYS = ("X", "x", "nodes", "r", "phi", "z", "hit_r", "hit_phi", "hit_z")


def check_size(what: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{what} declares {size:,} bytes, past the limit of {MAX_BYTES:,}")


def check_shape(name: str, shape: Sequence[int], itemsize: int) -> None:
    """Refuse an array by what its file declares."""
    check_size(f"{name}, of shape {tuple(shape)},", math.prod(shape) * itemsize)
    most = MAX_NODES if name in _NODE_ARRAYS else MAX_EDGES
    if not all(0 <= length <= most for length in shape):
        raise InputError(f"{name} declares shape {tuple(shape)}, past the limit of {most:,} rows")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever goes wrong in this block is an InputError that names `path`."""
    try:
        with about(path):
            yield
    except DAMAGE as error:
        raise InputError(f"{path}: the file is damaged or truncated ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {cause_of(error)}") from None


def unpacked_size(file: IO[bytes]) -> int:
    """Measured in a pass that keeps nothing, since gzip declares no size that can be trusted."""
    size = 0
    while block := file.read(_BLOCK):
        size += len(block)
        if size > MAX_BYTES:
            raise InputError(f"unpacks to more than the limit of {MAX_BYTES:,} bytes")
    file.seek(0)
    return size


def read_exactly(file: IO[bytes], size: int, what: str) -> bytearray:
    """Memory grows with the bytes that are really there."""
    check_size(what, size)
    data = bytearray()
    while len(data) < size:
        block = file.read(min(_BLOCK, size - len(data)))
        if not block:
            raise InputError(f"{what} is truncated: it has {len(data):,} of {size:,} bytes")
        data += block
    return data


class Zip:
    def __init__(self, file: IO[bytes], any_size: bool = False) -> None:
        """`any_size` is for a reader that holds only a block at a time."""
        self._stack = ExitStack()
        self._file, self._any_size = file, any_size

    def __enter__(self) -> Self:
        file = self._file
        with ExitStack() as stack:
            if isinstance(file, gzip.GzipFile):  # a zip is read from its end
                unpacked_size(file)
                unpacked = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(file, unpacked)
                file = unpacked
            try:
                self._archive = stack.enter_context(zipfile.ZipFile(file))
            except (ValueError, OverflowError) as error:
                raise zipfile.BadZipFile(str(error)) from None
            self.sizes = {entry.filename: entry.file_size for entry in self._archive.infolist()}
            if len(self.sizes) < len(self._archive.infolist()):
                raise InputError("two of its entries have one name")
            if self.sizes and not self._any_size:
                largest = max(self.sizes, key=self.sizes.__getitem__)
                check_size(f"the file, mostly in {largest},", sum(self.sizes.values()))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def open(self, name: str) -> IO[bytes]:
        try:
            return self._archive.open(name)
        except (KeyError, RuntimeError, ValueError, OverflowError) as error:
            raise InputError(f"cannot open its entry {name}: {error}") from None

    def read(self, name: str) -> bytearray:
        with self.open(name) as entry:
            return read_exactly(entry, self.sizes[name], name)
