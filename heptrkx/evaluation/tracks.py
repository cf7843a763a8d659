"""From scored edges to track candidates."""

import numpy as np
from scipy.sparse import csgraph, csr_array

NO_TRACK = -1
MIN_HITS = 3


def connected_components(n_nodes: int, senders: np.ndarray, receivers: np.ndarray) -> np.ndarray:
    """[N] track ids from 0: each group of at least MIN_HITS hits that these edges join."""
    links = csr_array((np.ones(len(senders), bool), (senders, receivers)), shape=(n_nodes, n_nodes))
    groups = csgraph.connected_components(links, directed=False)[1]
    large = np.bincount(groups) >= MIN_HITS
    return np.where(large, np.cumsum(large) - 1, NO_TRACK)[groups]
