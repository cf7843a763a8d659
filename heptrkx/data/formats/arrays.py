"""A file's named arrays, each read when first asked for."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from heptrkx.errors import InputError


class Arrays:
    """A value of None counts as absent, as in a graph_nets data dict."""

    def __init__(self, loaders: Mapping[str, Callable[[], Any]]) -> None:
        self._loaders = {name: functools.cache(load) for name, load in loaders.items()}
        self._used: set[str] = set()

    @classmethod
    def of(
        cls, values: Mapping[Any, Any], convert: Callable[[Any, str], Any] | None = None
    ) -> "Arrays":
        def load(name: str) -> Any:
            return convert(values[name], name) if convert else values[name]

        return cls({k: functools.partial(load, k) for k in values if isinstance(k, str)})

    def __contains__(self, name: str) -> bool:
        return name in self._loaders and self._loaders[name]() is not None

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise InputError(f"has no array {name!r}; it has {self.listed()}")
        self._used.add(name)
        value = self._loaders[name]()
        flat = isinstance(value, list | tuple) and all(np.isscalar(x) for x in value)
        rows = isinstance(value, list | tuple) and all(
            isinstance(row, list | tuple) and all(np.isscalar(x) for x in row) for row in value
        )
        try:
            nested = isinstance(value, list | tuple) and not (flat or rows)
            array = np.empty(0, object) if nested else np.asarray(value)
        except ValueError:
            raise InputError(f"{name} has rows of different lengths") from None
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} must be an array of numbers, not of {array.dtype}")
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def column(self, name: str, rows: int, of: str) -> np.ndarray:
        """[rows]: one value for each of the things that `of` names."""
        array = self[name]
        if array.shape not in ((rows,), (rows, 1)):
            raise InputError(f"{name} has shape {array.shape}, but there are {rows} {of}")
        return array.reshape(rows)

    def length(self, name: str) -> int | None:
        """Without counting as a use of it. None for what is not an array."""
        shape = getattr(self._loaders[name](), "shape", ())
        return shape[0] if shape else None

    def first(self, *names: str) -> str | None:
        return next((name for name in names if name in self), None)

    def names(self) -> list[str]:
        return list(self._loaders)

    def listed(self) -> str:
        return ", ".join(self._loaders) or "none"

    def unused(self) -> list[str]:
        return [name for name in self._loaders if name not in self._used]
