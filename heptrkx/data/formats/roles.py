"""Which of a file's arrays plays each role of `data.attributes`."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from heptrkx.data.formats.arrays import Arrays
from heptrkx.errors import InputError
from heptrkx.event.graph import as_indices
from heptrkx.settings.data import AttributeSettings

# Lists of true segments, as [2, T] hits: acorn's, then Exa.TrkX's new and old.
_TRUE_LISTS = ("track_edges", "modulewise_true_edges", "layerless_true_edges")


class Roles:
    def __init__(self, arrays: Arrays, named: AttributeSettings, from_torch: bool) -> None:
        self.arrays, self.named, self.from_torch = arrays, named, from_torch
        self.true_list = arrays.first(*_TRUE_LISTS)

    def find(self, role: str, *usual: str) -> str | None:
        """The array that the user named, none if they switched it off, or the first usual one."""
        chosen = getattr(self.named, role)
        if chosen is None:
            return self.arrays.first(*usual)
        if chosen and chosen not in self.arrays:
            raise InputError(
                f"has no array {chosen!r} for data.attributes.{role}; it has {self.arrays.listed()}"
            )
        return chosen or None

    @contextmanager
    def optional(self, role: str) -> Iterator[None]:
        """Around the reading of an array that the graph can do without."""
        try:
            yield
        except InputError as error:
            if "--set" in str(error):
                raise
            raise InputError(
                f"{error}. To go on without it: --set data.attributes.{role}=false"
            ) from None

    def true_segments(self, n_nodes: int) -> np.ndarray | None:
        if self.true_list is None:
            return None
        listed = self.arrays[self.true_list]
        if listed.ndim != 2 or len(listed) != 2:
            raise InputError(
                f"{self.true_list} has shape {listed.shape}, but should be [2, segments]"
            )
        return np.stack([as_indices(self.true_list, row, n_nodes, "nodes") for row in listed])
