"""A bounded number of a dataset's nodes and edges, evenly spaced, to tell what it is like."""

from typing import NamedTuple

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.indexing import evenly_spaced
from heptrkx.data.store import paths
from heptrkx.event.geometry import wrap
from heptrkx.event.graph import Frame

_GRAPHS, _ROWS, _VALUES = 24, 60_000, 1_000_000


class Excerpt(NamedTuple):
    graph_ids: np.ndarray
    nodes: np.ndarray  # [n, F]
    ends: np.ndarray  # [2, e, F] the features of each edge's sender and receiver
    edge_features: np.ndarray  # [e, Fe]
    graph_of_edge: np.ndarray  # [e]

    def end_positions(self, frame: Frame) -> np.ndarray:
        """[3, 2, e] r, phi and z."""
        return np.stack([frame.of(end) for end in self.ends], axis=1)

    def usual_dphi(self, frame: Frame) -> float:
        """The median edge's length in phi, as a share of the range that the hits cover. Positions
        that are read in the wrong way make it large."""
        senders, receivers = self.end_positions(frame)[1]
        if not len(senders) or not (covered := np.ptp(np.quantile(senders, [0.02, 0.98]))):
            return np.inf
        return float(np.median(np.abs(wrap(receivers - senders))) / covered)


def excerpt_of(dataset: Dataset, checked: bool = True) -> Excerpt:
    """Values too large to compute with are refused, if it is `checked`."""
    graph_ids = evenly_spaced(len(dataset), _GRAPHS)
    most = min(_ROWS, _VALUES // dataset.node_features) // len(graph_ids) + 1
    nodes, ends, edge_features = [], [], []
    for graph_id in graph_ids:
        store, local = dataset.locate(graph_id)
        node_rows = evenly_spaced(dataset.n_nodes[graph_id], most)
        edge_rows = evenly_spaced(dataset.n_edges[graph_id], most)
        nodes.append(store.gather(paths.NODE_FEATURES, local, node_rows))
        if checked:
            dataset.check_magnitude(graph_id, nodes[-1])
        at = [store.gather(end, local, edge_rows) for end in (paths.SENDERS, paths.RECEIVERS)]
        ends.append(np.stack([store.gather(paths.NODE_FEATURES, local, rows) for rows in at]))
        features = np.zeros((len(edge_rows), 0), np.float32)
        if dataset.edge_features:
            features = store.gather(paths.EDGE_FEATURES, local, edge_rows)
        edge_features.append(features)
    owners = np.repeat(graph_ids, list(map(len, edge_features)))
    joined = np.vstack(nodes), np.hstack(ends), np.vstack(edge_features)
    # A damaged value is reported by whatever reads its graph.
    at_nodes, at_ends, at_edges = (
        np.nan_to_num(x.astype(float), posinf=0, neginf=0) for x in joined
    )
    return Excerpt(graph_ids, at_nodes, at_ends, at_edges, owners)
