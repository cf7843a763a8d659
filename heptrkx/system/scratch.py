"""Temporary files for arrays that memory may not hold. They have no name, so none is ever left."""

import math
import shutil
import tempfile

import numpy as np

from heptrkx.errors import InputError

_IN_MEMORY = 1 << 27  # bytes


def lack_of_room(size: int) -> str | None:
    """Why so many bytes cannot be written, if they cannot."""
    folder = tempfile.gettempdir()
    if size <= (free := shutil.disk_usage(folder).free):
        return None
    return (
        f"{size / 1e9:,.1f} GB of temporary files are needed, and {folder} has "
        f"{free / 1e9:,.1f} GB free (TMPDIR names another folder)"
    )


def scratch_zeros(shape: tuple[int, ...], what: str) -> np.ndarray:
    """float32, in a mapped file if it is large."""
    if (size := 4 * math.prod(shape)) <= _IN_MEMORY:
        return np.zeros(shape, np.float32)
    if problem := lack_of_room(size):
        raise InputError(f"{what}: {problem}")
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, np.float32, "w+", shape=shape)
