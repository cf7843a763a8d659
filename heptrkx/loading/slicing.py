"""Measuring, on a few graphs, how large the slices of shared graphs come out."""

import numpy as np

from heptrkx.loading.splitting import Splitter
from heptrkx.loading.subgraph import Loading
from heptrkx.planning.sharing import Slicing
from heptrkx.planning.subgraphs import Subgraphs

_QUANTILES = (1.0, 0.9, 0.5)  # of the sizes of the graphs that are tried
_MOST_TRIED = 8  # slices of each


def measure_slicing(loading: Loading, subgraphs: Subgraphs, count: int) -> Slicing:
    """Along the axis whose largest slice has fewest edges."""
    dataset, coordinates = subgraphs.dataset, loading.signature.coordinates
    whole = np.setdiff1d(subgraphs.graph_ids, subgraphs.split_graphs)
    by_size = whole[np.argsort(dataset.n_edges[whole], kind="stable")]
    tried = dict.fromkeys(by_size[round(share * (len(whole) - 1))] for share in _QUANTILES)
    numbers = np.linspace(0, count - 1, min(count, _MOST_TRIED)).round().astype(int).tolist()
    shares = []  # [graph, axis, nodes or edges]
    for graph in (dataset.read(int(at), ()) for at in tried if dataset.n_edges[at]):
        splitter = Splitter(graph, coordinates, loading.model.reach or 0, loading.task.on_nodes)
        sizes = [[splitter.slice_size(axis, n, count) for n in numbers] for axis in splitter.axes]
        shares.append(np.max(sizes, axis=1) / (graph.n_nodes, graph.n_edges))
    largest = np.max(shares, axis=0)
    axis = int(np.argmin(largest[:, 1]))
    return Slicing(axis, *largest[axis].tolist())
