"""Copying scattered rows of arrays. Large copies are native and threaded."""

import functools
import math

import numpy as np

from heptrkx.system import native
from heptrkx.system.launch import detect
from heptrkx.system.machine import cores_per_rank

_NATIVE_BYTES = 1 << 18  # a smaller copy is not worth compiling for
ALIGNMENT = 64  # TensorFlow can use an array that is aligned so without a copy


def widened(values: np.ndarray) -> np.ndarray:
    """float16 as float32, and any other type as it is."""
    if values.dtype != np.float16:
        return values
    out = empty_rows(len(values), values.shape[1:], values.dtype)
    copy_rows(values, None, out, None)
    return out


def empty_rows(count: int, row_shape: tuple[int, ...], stored: np.dtype) -> np.ndarray:
    """For rows that are stored in that type, once they are widened."""
    dtype = np.dtype(np.float32) if stored == np.float16 else stored
    return aligned((count, *row_shape), dtype, ALIGNMENT)


def aligned(shape: tuple[int, ...], dtype: np.dtype, alignment: int) -> np.ndarray:
    memory = np.empty(math.prod(shape) * dtype.itemsize + alignment, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % alignment)


def take(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`table[rows]`, widened."""
    out = empty_rows(len(rows), table.shape[1:], table.dtype)
    copy_rows(table, rows, out, None)
    return out


def copy_rows(
    table: np.ndarray, rows: np.ndarray | None, out: np.ndarray, places: np.ndarray | None
) -> None:
    """`out[places] = table[rows]`, where None stands for all. `out` may be wider than float16."""
    count, size = len(table if rows is None else rows), table[:1].nbytes
    is_native = count * size >= _NATIVE_BYTES and table.flags.c_contiguous
    if not (is_native and native.is_available()):
        found = table if rows is None else table[rows]
        out[slice(None) if places is None else places] = found
        return
    assert out.flags.c_contiguous and count == len(out if places is None else places)
    rows, places = _checked(rows, len(table)), _checked(places, len(out))
    native.call(
        "copy_rows", table, rows, out, places, count, size, out.dtype != table.dtype, threads()
    )


@functools.cache
def threads() -> int:
    return cores_per_rank(detect().local_size)


def _checked(indices: np.ndarray | None, count: int) -> np.ndarray | None:
    if indices is None:
        return None
    if not 0 <= indices.min() <= indices.max() < count:
        raise IndexError(f"an index is outside {count} rows")
    return np.ascontiguousarray(indices, np.int64)
