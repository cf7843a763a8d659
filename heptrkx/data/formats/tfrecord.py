"""The original HEP.TrkX TFRecords, without TensorFlow.

A record is a tf.train.Example whose features are serialised tensors: the fields of a GraphsTuple,
each with `_IN` for the input and `_OUT` for the target.
"""

import functools
import math
import struct
from collections.abc import Iterator
from typing import IO, Any

import google_crc32c
import numpy as np
from google.protobuf import message_factory, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.tensor_pb2 import TensorProto

from heptrkx.data.formats.arrays import Arrays
from heptrkx.data.formats.containers import read_exactly
from heptrkx.errors import InputError

_DTYPES = {1: "<f4", 2: "<f8", 3: "<i4", 4: "u1", 5: "<i2", 6: "i1", 9: "<i8", 10: "u1", 19: "<f2"}
# The fields of tf.train.Example that hold bytes. Its own class comes only with TensorFlow.
_EXAMPLE_SCHEMA = """
name: "example.proto"
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
message_type {
  name: "Features" field { name: "feature" number: 1 type_name: "Entry" label: LABEL_REPEATED }
}
message_type {
  name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "Feature" }
}
message_type { name: "Feature" field { name: "bytes_list" number: 1 type_name: "Bytes" } }
message_type {
  name: "Bytes" field { name: "value" number: 1 type: TYPE_BYTES label: LABEL_REPEATED }
}
"""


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
            yield _first_graph(Arrays.of(_features(data), _tensor))
        except InputError as error:
            raise InputError(f"{what}: {error}") from None
        except (DecodeError, ValueError, IndexError) as error:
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


def _features(record: bytes) -> dict[str, bytes]:
    entries = _example_class().FromString(record).features.feature
    return {e.key: e.value.bytes_list.value[0] for e in entries if e.value.HasField("bytes_list")}


@functools.cache
def _example_class() -> Any:
    schema = text_format.Parse(_EXAMPLE_SCHEMA, FileDescriptorProto())
    return message_factory.GetMessages([schema])["Example"]


def _tensor(serialised: bytes, name: str) -> np.ndarray:
    """As tf.io.serialize_tensor writes one, with its values as raw bytes."""
    proto = TensorProto.FromString(serialised)
    if proto.dtype not in _DTYPES:
        raise InputError(f"{name} has TensorFlow dtype number {proto.dtype}, which is not numeric")
    shape = [dimension.size for dimension in proto.tensor_shape.dim]
    dtype, content = np.dtype(_DTYPES[proto.dtype]), proto.tensor_content
    if math.prod(shape) * dtype.itemsize != len(content):
        raise InputError(
            f"{name} has {len(content):,} bytes, which is not shape {shape} of {dtype}"
        )
    return np.frombuffer(content, dtype).reshape(shape)
