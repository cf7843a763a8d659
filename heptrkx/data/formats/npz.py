"""NumPy's npz: a zip of .npy arrays. Sizes are checked before anything is allocated."""

import functools
import math
import tokenize
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from heptrkx.data.formats import pickles
from heptrkx.data.formats.arrays import Arrays
from heptrkx.data.formats.containers import Zip, check_shape, read_exactly
from heptrkx.errors import InputError


def read(archive: Zip) -> Iterator[Arrays]:
    """The file's arrays; or each graph_nets data dict, where dicts were saved whole."""
    entries = [name for name in archive.sizes if name.endswith(".npy")]
    if len(entries) == 1:
        content = _load(archive, entries[0])
        graphs = content if isinstance(content, list) else [content]
        if graphs and all(isinstance(graph, dict) for graph in graphs):
            yield from (Arrays.of(graph, pickles.unwrap) for graph in graphs)
            return
    yield Arrays({name[:-4]: functools.partial(_load, archive, name) for name in entries})


def header(file: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    """An array's shape, whether it is saved column by column, and its type."""
    try:
        old = npy.read_magic(file) == (1, 0)
        return (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise InputError(f"{name} has a damaged header ({error})") from None


def check_whole(name: str, shape: tuple[int, ...], dtype: np.dtype, stored: int) -> None:
    size = math.prod(shape) * dtype.itemsize
    if size != stored or not dtype.itemsize or dtype.shape:
        raise InputError(
            f"{name} is truncated or damaged: shape {shape} needs {size:,} bytes, "
            f"and it has {stored:,}"
        )


def _load(archive: Zip, entry: str) -> Any:
    name = entry[:-4]
    with archive.open(entry) as file:
        shape, _, dtype = header(file, name)
        stored = archive.sizes[entry] - file.tell()
        if dtype.hasobject:
            content = pickles.unwrap(pickles.load(bytes(read_exactly(file, stored, name))), name)
            return content[0] if shape == () and isinstance(content, list) and content else content
        check_shape(name, shape, dtype.itemsize)
        check_whole(name, shape, dtype, stored)
        file.seek(0)
        try:
            return npy.read_array(file)
        except ValueError as error:
            raise InputError(f"{name} is truncated or damaged ({error})") from None
