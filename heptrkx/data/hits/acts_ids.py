"""ACTS's ids of sensors and of particles."""

from collections.abc import Mapping, Sequence

import numpy as np

# The bits that each of the five parts of a particle's id had, when ACTS packed them into one.
_BARCODE_BITS = (12, 12, 16, 8, 16)
# Where each part of a sensor's id starts, and its bits.
_FIELDS = {"volume_id": (56, 8), "layer_id": (36, 12), "module_id": (8, 20)}


def geometry_id_of(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """The reverse of `layers_of`, with any `extra` as the lowest bits."""
    parts = (columns[name] << shift for name, (shift, _) in _FIELDS.items())
    return np.asarray(sum(parts) + columns.get("extra", 0)).view(np.uint64)


def layers_of(geometry_id: np.ndarray) -> dict[str, np.ndarray]:
    return {
        name: (geometry_id >> np.uint64(shift) & np.uint64(2**bits - 1)).astype(np.int64)
        for name, (shift, bits) in _FIELDS.items()
    }


def packed_barcodes(tables: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """From the five parts in each table to one int64 a row, the same for a particle in all."""
    columns = np.hstack([np.array(parts, np.int64) for parts in tables])
    ids = np.zeros(columns.shape[1], np.int64)
    for column, bits in zip(columns, _BARCODE_BITS, strict=True):
        if column.max(initial=0) >= 2**bits:  # too wide for the older id, so they are numbered
            ids = (np.unique(columns, axis=1, return_inverse=True)[1] + 1) * columns.any(axis=0)
            break
        ids = ids << bits | column
    return np.split(ids, np.cumsum([len(parts[0]) for parts in tables])[:-1])
