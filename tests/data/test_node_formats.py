"""Files of one graph whose nodes have classes."""

import gzip

import numpy as np
import pytest
from scipy.sparse import csr_array

import heptrkx
from tests.data import files

FEATURES = np.array([[1, 0], [0, 2], [0, 0], [3, 4.5]])
EDGES = np.array([[0, 1], [1, 3], [3, 2]])


def sparse_npz(path, **changes):
    arrays = {"labels": np.array([0, 2, 1, -1])}
    adjacency = csr_array((np.ones(3), EDGES.T), shape=(4, 4))
    for name, matrix in (("adj", adjacency), ("attr", csr_array(FEATURES))):
        arrays |= {
            f"{name}_{k}": getattr(matrix, k) for k in ("data", "indices", "indptr", "shape")
        }
    files.savez(path, arrays | changes)
    return path


def ogb_folder(folder, binary=False, **changes):
    tables = {"split/time/train": [0, 1], "split/time/valid": [2], "split/time/test": [3]}
    labels = np.array([[0], [2], [1], [np.nan]])
    if binary:
        (folder / "raw").mkdir(parents=True)
        np.savez(folder / "raw/data.npz", edge_index=EDGES.T, node_feat=FEATURES)
        np.savez(folder / "raw/node-label.npz", node_label=labels)
    else:
        tables |= {"raw/edge": EDGES, "raw/node-feat": FEATURES, "raw/node-label": labels}
        tables |= {"raw/num-node-list": [4], "raw/num-edge-list": [3]}
    for name, values in (tables | changes).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with gzip.open(folder / f"{name}.csv.gz", "wt") as file:
            np.savetxt(file, values, "%g", ",")
    return folder


def masked_npz(path):
    masks = {"train_mask": [1, 1, 0, 0], "val_mask": [0, 0, 1, 0], "test_mask": [0, 0, 0, 1]}
    files.savez(path, {"x": FEATURES, "edge_index": EDGES.T, "y": [0, 2, 1, -1]} | masks)
    return path


@pytest.mark.parametrize(
    "write", [sparse_npz, ogb_folder, lambda path: ogb_folder(path, binary=True), masked_npz]
)
def test_each_layout_reads_and_converts(tmp_path, write):
    heptrkx.convert(write(tmp_path / "graph"), tmp_path / "store.h5")
    (graph,) = heptrkx.read_graphs(tmp_path / "store.h5")
    np.testing.assert_array_equal(graph.nodes, FEATURES)
    np.testing.assert_array_equal(np.transpose([graph.senders, graph.receivers]), EDGES)
    columns = {name: column.tolist() for name, column in graph.node_columns.items()}
    split = {} if write is sparse_npz else {"split": [0, 0, 1, 2]}
    assert (graph.name, columns) == ("graph", {"label": [0, 2, 1, -1]} | split)


@pytest.mark.parametrize(
    ("write", "change", "message"),
    [
        (sparse_npz, {"adj_indptr": [0, 2, 1, 2, 3]}, "adj_indptr must rise"),
        (sparse_npz, {"adj_indices": [1, 3, 9]}, "adj_indices must be in range"),
        (sparse_npz, {"labels": [0, 1]}, "labels has shape"),
        (sparse_npz, {"labels": [0, 1, 0.5, 1]}, "labels must be whole numbers"),
        (ogb_folder, {"split/time/test": [1]}, "test_mask shares a node"),
        (ogb_folder, {"split/other/train": [1]}, "cannot be told which"),
        (ogb_folder, {"raw/edge": EDGES[:2]}, "num-edge-list says"),
        (ogb_folder, {"raw/node-label": np.ones((4, 2))}, "2 labels for each node"),
        (ogb_folder, {"raw/node-label": np.ones(5)}, "node-label has shape"),
    ],
)
def test_a_broken_one_names_the_field(tmp_path, write, change, message):
    with pytest.raises(heptrkx.InputError, match=f"graph: .*{message}"):
        heptrkx.inspect(write(tmp_path / "graph", **change))
