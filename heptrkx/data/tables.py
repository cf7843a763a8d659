"""Row-addressable arrays: what the store reads through, wherever the rows are held."""

from pathlib import Path
from typing import Protocol

import h5py
import numpy as np

from heptrkx.errors import InputError


class Table(Protocol):
    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        """A run of rows."""


class DiskTable:
    """Rows that stay in the file."""

    def __init__(self, dataset: h5py.Dataset, path: Path) -> None:
        self._dataset, self._path = dataset, path
        self.shape: tuple[int, ...] = dataset.shape
        self.dtype: np.dtype = dataset.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        try:
            return self._dataset[start:stop]
        except OSError as error:
            raise InputError(f"{self._path}: cannot read {self._dataset.name}: {error}") from None
