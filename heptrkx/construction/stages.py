"""Where tracks are lost: which particles the links that are left after a stage could still give."""

import numpy as np
from scipy.sparse import csgraph, csr_array

# The stages of construction that a graph's particle table may have a column `after_<stage>` for.
WINDOW_STAGES = ("layer_pairs", "pair_windows", "triplet_windows")
STAGES = (*WINDOW_STAGES, "neighbours")
PROMPT = 1.0  # mm from the beam, within which a prompt particle is born


def largest_pieces(links: np.ndarray, particle: np.ndarray, count: int) -> np.ndarray:
    """[count] the most hits of each particle that are joined by links between its own hits.

    `links` is [2, E] hits, and `particle` [N] is from 0, or -1.
    """
    links = links[:, particle[links[0]] == particle[links[1]]]
    matrix = csr_array((np.ones(links.shape[1], bool), tuple(links)), shape=(len(particle),) * 2)
    piece = csgraph.connected_components(matrix, directed=False)[1]
    largest = np.zeros(count + 1, int)  # the last is noise's
    np.maximum.at(largest, particle, np.bincount(piece)[piece])
    return largest[:-1]
