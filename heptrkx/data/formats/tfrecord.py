"""The original HEP.TrkX TFRecords, without TensorFlow.

A record is a tf.train.Example whose features are serialised tensors: the fields of a GraphsTuple,
each with `_IN` for the input and `_OUT` for the target.
"""

import functools
import io
import math
import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import google_crc32c
import numpy as np
from google.protobuf import message_factory, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.tensor_pb2 import TensorProto

from heptrkx.data.formats.arrays import Arrays
from heptrkx.data.formats.containers import read_exactly
from heptrkx.errors import InputError

_ENDS = ("senders", "receivers")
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


def read(file: IO[bytes]) -> Iterator[list[Arrays]]:
    """Each event's graphs: one for each region in eta and phi that its record holds."""
    slices: list[_Record] = []
    for record in _records(file):
        if slices and not record.continues(slices[0]):
            yield _graphs(slices)
            slices = []
        slices.append(record)
    if slices:
        yield _graphs(slices)


class _Record(NamedTuple):
    nodes: np.ndarray
    n_node: np.ndarray  # of each graph, any padding included
    edges: dict[str, np.ndarray]  # `senders` and `receivers`; maybe features as `edges`, and `y`
    graph_of_edge: np.ndarray

    def continues(self, first: "_Record") -> bool:
        """With `split_edge` an event is several records, of the same nodes and other edges."""
        same_edges = all(np.array_equal(self.edges[end], first.edges[end]) for end in _ENDS)
        same_counts = np.array_equal(self.n_node, first.n_node)
        same_nodes = same_counts and np.array_equal(self.nodes, first.nodes)
        return same_nodes and not same_edges and self.edges.keys() == first.edges.keys()


def largest_record(file: IO[bytes]) -> int:
    """In bytes, up to any damage."""
    largest = 0
    while recognises(header := file.read(12)):
        largest = max(largest, size := struct.unpack("<Q", header[:8])[0])
        file.seek(size + 4, io.SEEK_CUR)
    return largest


def _records(file: IO[bytes]) -> Iterator[_Record]:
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
            yield _parse(Arrays.of(_features(data), _tensor))
        except InputError as error:
            raise InputError(f"{what}: {error}") from None
        except (DecodeError, ValueError, IndexError) as error:
            raise InputError(
                f"{what} is not an Example of serialised tensors ({error!r})"
            ) from None


def _parse(fields: Arrays) -> _Record:
    def field(name: str) -> np.ndarray:
        """The original can write each with a batch dimension of one."""
        batched = fields["senders_IN"].ndim == 2 and fields[name].shape[:1] == (1,)
        return np.atleast_1d(fields[name][0] if batched else fields[name])

    nodes = field("nodes_IN")
    n_node, n_edge = field("n_node_IN").ravel(), field("n_edge_IN").ravel()
    sources = {end: f"{end}_IN" for end in _ENDS}
    sources |= {k: v for k, v in (("edges", "edges_IN"), ("y", "edges_OUT")) if v in fields}
    edges = {name: field(source) for name, source in sources.items()}
    if not len(n_node) or len(n_edge) not in (1, len(n_node)) or min(*n_node, *n_edge) < 0:
        raise InputError(f"n_node_IN is {n_node} and n_edge_IN is {n_edge}, which count no graphs")
    counted = [("nodes_IN", nodes, n_node), *((sources[k], v, n_edge) for k, v in edges.items())]
    for name, array, counts in counted:
        if len(array) != counts.sum():
            raise InputError(f"{name} has shape {array.shape}, not {counts.sum()} rows")
    if len(n_edge) == len(n_node):
        return _Record(nodes, n_node, edges, np.repeat(np.arange(len(n_edge)), n_edge))
    # A slice counts its edges as one number, so their ends must tell whose they are. Padding
    # edges are loops, on a padding node or on node 0.
    last = len(n_node) - 1
    owners = np.minimum(np.searchsorted(np.cumsum(n_node), edges["senders"], "right"), last)
    if not nodes[len(nodes) - n_node[last] :].any():
        owners[(edges["senders"] == 0) & (edges["receivers"] == 0)] = last
    return _Record(nodes, n_node, edges, owners)


def _graphs(slices: list[_Record]) -> list[Arrays]:
    """Without padding: any graph after the first whose nodes are all zero and edges all fake."""
    nodes, n_node, names, _ = slices[0]
    try:
        edges = {name: np.concatenate([each.edges[name] for each in slices]) for name in names}
    except ValueError:
        raise InputError("records that share their nodes differ in their edges' shapes") from None
    owners, graphs = np.concatenate([each.graph_of_edge for each in slices]), []
    for at, (count, end) in enumerate(zip(n_node, np.cumsum(n_node), strict=True)):
        own = {name: array[owners == at] for name, array in edges.items()}
        own |= {name: own[name] - (end - count) for name in _ENDS}
        own["nodes"] = nodes[end - count : end]
        if not at or own["nodes"].any() or np.any(own.get("y", False)):
            graphs.append(Arrays.of(own))
    return graphs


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
