"""One graph with labelled nodes, as sparse matrices in an npz: `adj_*`, `attr_*` and `labels`."""

from typing import Any

import numpy as np

from heptrkx.data.formats.arrays import Arrays
from heptrkx.data.formats.containers import check_size
from heptrkx.data.formats.truth import node_classes
from heptrkx.errors import InputError
from heptrkx.event.graph import MAX_NODES, EventGraph, as_indices


def recognises(arrays: Arrays) -> bool:
    return "adj_indptr" in arrays


def to_graph(arrays: Arrays) -> EventGraph:
    """An entry in row i and column j is an edge from i to j, whatever its value."""
    adjacency = _matrix(arrays, "adj", with_values=False).tocoo()
    n_nodes, n_columns = adjacency.shape
    if n_columns != n_nodes:
        raise InputError(f"adj_shape is {n_nodes} by {n_columns}, but should be square")
    if "attr_matrix" in arrays:
        nodes = arrays["attr_matrix"]
    else:
        sparse = _matrix(arrays, "attr", with_values=True)
        check_size(f"attr_shape, {sparse.shape},", 4 * sparse.shape[0] * sparse.shape[1])
        nodes = sparse.toarray()
    if nodes.shape[:1] != (n_nodes,):
        raise InputError(f"the attributes have shape {nodes.shape}, but there are {n_nodes} nodes")
    classes = node_classes(arrays, arrays.first("labels"), n_nodes)
    return EventGraph(nodes, adjacency.row, adjacency.col, node_columns=classes)


def _matrix(arrays: Arrays, name: str, with_values: bool) -> Any:
    from scipy.sparse import csr_array  # slow to import, and seldom needed

    sizes = arrays.column(f"{name}_shape", 2, "dimensions")
    height, width = as_indices(f"{name}_shape", sizes, MAX_NODES + 1, "nodes at most").tolist()
    columns = as_indices(f"{name}_indices", arrays[f"{name}_indices"], width, "columns")
    pointers = arrays.column(f"{name}_indptr", height + 1, "rows and one")
    starts = as_indices(f"{name}_indptr", pointers, len(columns) + 1, "entries")
    # SciPy would drop the entries past the last pointer.
    if starts[0] != 0 or starts[-1] != len(columns) or (np.diff(starts) < 0).any():
        raise InputError(f"{name}_indptr must rise from 0 to its {len(columns)} entries")
    values = np.ones(len(columns), bool)
    if with_values:
        values = arrays.column(f"{name}_data", len(columns), f"{name}_indices").astype(np.float32)
    return csr_array((values, columns, starts), shape=(height, width))
