"""The original HEP.TrkX TFRecords, without TensorFlow.

A record is a tf.train.Example whose features are serialised tensors: the fields of a GraphsTuple,
each with `_IN` for the input and `_OUT` for the target.
"""

import math
import struct
from collections.abc import Iterator
from typing import IO

import google_crc32c
import numpy as np

from heptrkx.data.formats.arrays import Arrays
from heptrkx.data.formats.containers import read_exactly
from heptrkx.errors import InputError

_DTYPES = {1: "<f4", 2: "<f8", 3: "<i4", 4: "u1", 5: "<i2", 6: "i1", 9: "<i8", 10: "u1", 19: "<f2"}


def recognises(start: bytes) -> bool:
    """A record opens with its length and the checksum of that."""
    return len(start) == 12 and _checksum(start[:8]) == start[8:]


def read(file: IO[bytes]) -> Iterator[Arrays]:
    number = 0
    while header := file.read(12):
        number += 1
        what = f"record {number}"
        if not recognises(header):
            raise InputError(f"{what} is truncated or damaged in its header")
        data = bytes(read_exactly(file, struct.unpack("<Q", header[:8])[0], what))
        if _checksum(data) != read_exactly(file, 4, what):
            raise InputError(f"{what} is damaged: its checksum is wrong")
        try:
            yield _first_graph(Arrays.of(_features(memoryview(data)), _tensor))
        except InputError as error:
            raise InputError(f"{what}: {error}") from None
        except (ValueError, KeyError, IndexError, TypeError) as error:
            raise InputError(
                f"{what} is not an Example of serialised tensors ({error!r})"
            ) from None


def _first_graph(record: Arrays) -> Arrays:
    """The event, without the trailing graph that pads it."""
    n_node, n_edge = record["n_node_IN"].ravel(), record["n_edge_IN"].ravel()
    if len(n_node) not in (1, 2) or len(n_edge) != len(n_node) or min(*n_node, *n_edge) < 0:
        raise InputError(
            f"n_node_IN is {n_node} and n_edge_IN is {n_edge}, where one event and at most "
            "one padding graph are expected"
        )
    arrays = {}
    for name, source, counts in (
        ("nodes", "nodes_IN", n_node),
        ("senders", "senders_IN", n_edge),
        ("receivers", "receivers_IN", n_edge),
        ("edges", "edges_IN", n_edge),
        ("y", "edges_OUT", n_edge),
    ):
        if name in ("edges", "y") and source not in record:
            continue
        if record[source].shape[:1] != (counts.sum(),):
            raise InputError(f"{source} has shape {record[source].shape}, not {counts.sum()} rows")
        arrays[name] = record[source][: counts[0]]
    return Arrays.of(arrays)


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _features(example: memoryview) -> dict[str, memoryview]:
    """Example.features.feature: a map from names to Feature.bytes_list.value."""
    features = {}
    for entry in map(_message, _message(_message(example)[1][0]).get(1, [])):
        feature = _message(entry[2][0])
        if 1 in feature:
            features[bytes(entry[1][0]).decode()] = _message(feature[1][0])[1][0]
    return features


def _tensor(serialised: memoryview, name: str) -> np.ndarray:
    """TensorProto: dtype is field 1, the shape field 2 and the raw content field 4."""
    proto = _message(serialised)
    dims = _message(proto[2][0]).get(2, []) if 2 in proto else []
    shape = [_message(dim).get(1, [0])[0] for dim in dims]
    content = proto[4][0] if 4 in proto else b""
    if proto[1][0] not in _DTYPES:
        raise InputError(f"{name} has TensorFlow dtype number {proto[1][0]}, which is not numeric")
    dtype = np.dtype(_DTYPES[proto[1][0]])
    if math.prod(shape) * dtype.itemsize != len(content):
        raise InputError(
            f"{name} has {len(content):,} bytes, which is not shape {shape} of {dtype}"
        )
    return np.frombuffer(content, dtype).reshape(shape)


def _message(data: memoryview) -> dict[int, list]:
    """A protocol buffer's fields by number: integers, or bytes still to be parsed."""
    fields: dict[int, list] = {}
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        value: int | memoryview
        if tag & 7 == 0:
            value, at = _varint(data, at)
        else:
            size, at = _varint(data, at) if tag & 7 == 2 else ({1: 8, 5: 4}[tag & 7], at)
            if at + size > len(data):
                raise ValueError("a field runs past the end")
            value, at = data[at : at + size], at + size
        fields.setdefault(tag >> 3, []).append(value)
    return fields


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[at + count] & 0x7F) << 7 * count
        if data[at + count] < 0x80:
            return value, at + count + 1
    raise ValueError("an integer does not end")
