"""Graphs with hubs, and folders of them in the Open Graph Benchmark's layouts."""

import numpy as np

from heptrkx import EventGraph

SPLITS = ("train", "valid", "test")


def power_law(nodes, edges, seed=0, edge_features=0, features=4):
    """Every fifth node has no label, and some are in no split."""
    rng = np.random.default_rng(seed)
    senders, receivers = rng.permutation(nodes)[(rng.random((2, edges)) ** 3 * nodes).astype(int)]
    labels = np.where(np.arange(nodes) % 5 == 4, -1, rng.integers(3, size=nodes))
    of_nodes, of_edges = (
        rng.integers(-64, 64, shape) / 32 for shape in ((nodes, features), (edges, edge_features))
    )
    columns = {"label": labels, "split": rng.integers(-1, 3, nodes)}
    of_edges = of_edges if edge_features else None
    return EventGraph(of_nodes, senders, receivers, None, of_edges, "graph", node_columns=columns)


def write_ogb(folder, graph, binary=False):
    (folder / "raw").mkdir(parents=True)
    (folder / "split/time").mkdir(parents=True)
    labels, split = (graph.node_columns[name] for name in ("label", "split"))
    labels, ends = np.where(labels < 0, np.nan, labels)[:, None], [graph.senders, graph.receivers]
    tables = {f"split/time/{x}": np.flatnonzero(split == at) for at, x in enumerate(SPLITS)}
    has_features = graph.edge_features is not None
    if binary:
        arrays = {"edge_index": np.array(ends, np.int64), "node_feat": graph.nodes}
        arrays |= {"edge_feat": graph.edge_features} if has_features else {}
        np.savez_compressed(folder / "raw/data.npz", **arrays)
        np.savez_compressed(folder / "raw/node-label.npz", node_label=labels)
    else:
        tables |= {"raw/edge": np.transpose(ends), "raw/node-feat": graph.nodes}
        tables |= {"raw/node-label": labels}
        tables |= {"raw/edge-feat": graph.edge_features} if has_features else {}
    for name, values in tables.items():
        np.savetxt(folder / f"{name}.csv", values, "%.9g", ",")
    return folder
