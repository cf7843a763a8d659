"""A graph as its rows of the store's datasets. This is the costly half of writing a store."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from types import MappingProxyType, SimpleNamespace
from typing import IO, Any, NamedTuple

import numpy as np

from heptrkx.data.store import paths
from heptrkx.errors import InputError
from heptrkx.event.graph import EventGraph

_LARGEST_FLOAT16 = float(np.finfo(np.float16).max)
_SMALLEST_FLOAT16 = float(np.finfo(np.float16).smallest_normal)
_TELLING_ROWS = 10  # fewer may all be small by chance

# The arrays that training reads. A run knows its data by their digest, so this list is fixed.
DIGESTED = (
    paths.NODE_FEATURES,
    paths.SENDERS,
    paths.RECEIVERS,
    paths.LABELS,
    paths.EDGE_FEATURES,
    paths.EDGE_WEIGHT,
    paths.NODE_LABEL,
    paths.NODE_SPLIT,
)


class Encoded(NamedTuple):
    name: str
    digest: int
    traits: dict[str, Any]  # what all graphs of a store share, so that one model reads them
    arrays: Mapping[str, np.ndarray] = MappingProxyType({})

    def difference(self, other: "Encoded") -> str | None:
        """Why the two cannot share a store, if so."""
        for what, mine in self.traits.items():
            if mine != (theirs := other.traits[what]):
                return f"{what} differ: {self.name} has {mine}, but {other.name} has {theirs}"
        return None

    def dump(self, file: IO[bytes]) -> None:
        file.write(json.dumps([*self[:3], list(self.arrays)]).encode() + b"\n")
        for array in self.arrays.values():
            # Given the file itself, NumPy would write past Python and lose a failure's cause.
            np.save(SimpleNamespace(write=file.write), array)


def load_all(file: IO[bytes]) -> Iterator[Encoded]:
    """The graphs that `Encoded.dump` wrote."""
    while line := file.readline():
        name, digest, traits, names = json.loads(line)
        yield Encoded(name, digest, traits, {array: np.load(file) for array in names})


def check_not_tiny(largest: np.ndarray, rows: int, what: str) -> None:
    """Refuse a column whose `largest` magnitude float16 cannot keep three digits of."""
    if rows >= _TELLING_ROWS and len(
        tiny := np.flatnonzero((largest > 0) & (largest < _SMALLEST_FLOAT16))
    ):
        raise InputError(
            f"{what} reach only {largest[tiny[0]]:.3g} in column {tiny[0]}, but float16 loses its "
            f"digits below {_SMALLEST_FLOAT16:.0e}; scale them, or convert without --float16"
        )


def as_float16(values: np.ndarray, what: str) -> np.ndarray:
    if (largest := max(values.max(initial=0), -values.min(initial=0))) > _LARGEST_FLOAT16:
        raise InputError(
            f"{what} reach {largest:.6g}, but float16 ends at {_LARGEST_FLOAT16:.0f}; scale them, "
            "or convert without --float16"
        )
    return values.astype(np.float16)


def encode(graph: EventGraph, float16: bool = False) -> Encoded:
    order = np.argsort(graph.receivers, kind="stable").astype(np.int32)
    graph = graph.take_edges(order)
    optional = {paths.LABELS: graph.labels, paths.EDGE_FEATURES: graph.edge_features}
    arrays = {
        paths.NODE_FEATURES: graph.nodes,
        paths.INCOMING: _ranges(graph.receivers, graph.n_nodes),
        paths.OUTGOING: _ranges(graph.senders, graph.n_nodes),
        paths.SENDERS: graph.senders,
        paths.RECEIVERS: graph.receivers,
        paths.INPUT_ROW: order,
        paths.BY_SENDER: np.argsort(graph.senders, kind="stable").astype(np.int32),
    } | {name: array for name, array in optional.items() if array is not None}
    for name in (paths.NODE_FEATURES, paths.EDGE_FEATURES) if float16 else ():
        if name in arrays:
            largest = np.abs(arrays[name]).max(axis=0, initial=0)
            check_not_tiny(largest, len(arrays[name]), f"{graph.name}: {name}")
            arrays[name] = as_float16(arrays[name], f"{graph.name}: {name}")
    for kind, columns in (
        ("nodes", graph.node_columns),
        ("edges", graph.edge_columns),
        ("particles", graph.particle_columns),
    ):
        for name, column in columns.items():
            # Widened, so that files which differ only in precision share a store.
            wide = np.float64 if column.dtype.kind == "f" else np.int64
            keep = column.dtype in (np.uint64, np.bool_)
            arrays[paths.column(kind, name)] = column if keep else column.astype(wide)
    digest = hashlib.blake2b(digest_size=8)
    for name in DIGESTED:
        if name in arrays:
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(arrays[name]).data)
    traits = {
        "node features": graph.nodes.shape[1],
        "edge features": 0 if graph.edge_features is None else graph.edge_features.shape[1],
        "coordinates": graph.coordinates and dataclasses.asdict(graph.coordinates),
    }
    return Encoded(graph.name, int.from_bytes(digest.digest(), "little"), traits, arrays)


def _ranges(ends: np.ndarray, n_nodes: int) -> np.ndarray:
    """[N, 2]: where each node's edges start once sorted by `ends`, and how many they are."""
    counts = np.bincount(ends, minlength=n_nodes)
    return np.stack([np.cumsum(counts) - counts, counts], axis=1).astype(np.int32)
