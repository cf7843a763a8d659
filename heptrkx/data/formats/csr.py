"""One graph with labelled nodes, as sparse matrices in an npz: `adj_*`, `attr_*` and `labels`."""

import numpy as np

from heptrkx.data.formats.arrays import Arrays
from heptrkx.data.formats.containers import check_size
from heptrkx.data.formats.truth import node_classes
from heptrkx.errors import InputError
from heptrkx.graph import MAX_NODES, EventGraph, as_indices


def recognises(arrays: Arrays) -> bool:
    return "adj_indptr" in arrays


def to_graph(arrays: Arrays) -> EventGraph:
    """An entry in row i and column j is an edge from i to j, whatever its value."""
    (n_nodes, n_columns), senders, receivers = _entries(arrays, "adj")
    if n_columns != n_nodes:
        raise InputError(f"adj_shape is {n_nodes} by {n_columns}, but should be square")
    if "attr_matrix" in arrays:
        nodes = arrays["attr_matrix"]
    else:
        shape, rows, columns = _entries(arrays, "attr")
        check_size(f"attr_shape, {shape},", 4 * shape[0] * shape[1])
        nodes = np.zeros(shape, np.float32)
        np.add.at(nodes, (rows, columns), arrays.column("attr_data", len(rows), "attr_indices"))
    if nodes.shape[:1] != (n_nodes,):
        raise InputError(f"the attributes have shape {nodes.shape}, but there are {n_nodes} nodes")
    classes = node_classes(arrays, arrays.first("labels"), n_nodes)
    return EventGraph(nodes, senders, receivers, node_columns=classes)


def _entries(arrays: Arrays, matrix: str) -> tuple[tuple[int, int], np.ndarray, np.ndarray]:
    """A CSR matrix's shape, and the row and column of each entry."""
    sizes = arrays.column(f"{matrix}_shape", 2, "dimensions")
    height, width = as_indices(f"{matrix}_shape", sizes, MAX_NODES + 1, "nodes at most").tolist()
    columns = as_indices(f"{matrix}_indices", arrays[f"{matrix}_indices"], width, "columns")
    pointers = arrays.column(f"{matrix}_indptr", height + 1, "rows and one")
    starts = as_indices(f"{matrix}_indptr", pointers, len(columns) + 1, "entries")
    if starts[0] != 0 or starts[-1] != len(columns) or (np.diff(starts) < 0).any():
        raise InputError(f"{matrix}_indptr must rise from 0 to its {len(columns)} entries")
    return (height, width), np.repeat(np.arange(height), np.diff(starts)), columns
