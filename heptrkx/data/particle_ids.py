"""Whether particle ids can mean what we take them to, given the true edges and the positions."""

import numpy as np

from heptrkx.data.indexing import components
from heptrkx.event.geometry import pseudorapidity, wrap
from heptrkx.event.graph import NOISE

_MOST_STRAY_EDGES = 0.05  # of the true ones; a hit that two particles share has only one id
_MOST_SHARED_IDS = 0.02  # a soft particle that curls back looks like two
_APART = 0.3, 1.0  # in eta or phi: between chains side by side, and one beyond the other
_CROWD = 30  # hits, which is more than a particle leaves without true edges


def chains(ids: np.ndarray, true: np.ndarray) -> np.ndarray:
    """[N] a number for each set of hits of one id that the `true` edges [2, T] join."""
    return components(true[:, ids[true[0]] == ids[true[1]]], len(ids))


def separate_chains(
    ids: np.ndarray, chain: np.ndarray, position: np.ndarray, fewest_hits: int
) -> np.ndarray:
    """The ids that have chains which one track cannot have left. A track with a missing edge has
    two as well, but the second goes on where the first ends."""
    r, phi, z = position
    rows = np.flatnonzero((ids != NOISE) & (np.bincount(chain)[chain] >= fewest_hits))
    rows = rows[np.lexsort((r[rows], chain[rows]))]
    _, starts, counts = np.unique(chain[rows], return_index=True, return_counts=True)
    inner, outer = rows[starts], rows[starts + counts - 1]
    order = np.lexsort((r[inner], ids[inner]))
    # Each chain with the next of the same id, by the outer hit of one and the inner of the other.
    pairs = np.flatnonzero(ids[inner[order[:-1]]] == ids[inner[order[1:]]])
    ends, begins = outer[order[pairs]], inner[order[pairs + 1]]
    side_by_side = r[begins] < r[ends]
    across = np.abs(wrap(phi[ends] - phi[begins]))
    # Near the beam a hit's eta says little, since vertices spread along it.
    others = outer[order[pairs + 1]]
    along = np.abs(pseudorapidity(r[ends], z[ends]) - pseudorapidity(r[others], z[others]))
    apart = np.where(side_by_side, np.maximum(across, along) > _APART[0], across > _APART[1])
    return np.unique(ids[ends[apart]])


def problem_with(
    ids: np.ndarray, true: np.ndarray, position: np.ndarray | None, from_raw_truth: bool = False
) -> str | None:
    """Why these cannot be the hits' particles, if they cannot.

    In graphs that were built `from_raw_truth`, soft particles really do curl back and leave many
    hits that no edge joins.
    """
    senders, receivers = ids[true]
    stray = (senders != receivers) | (senders == NOISE)
    if stray.sum() > _MOST_STRAY_EDGES * len(stray):
        return f"{stray.mean():.0%} of its true edges join hits of two particles, or of noise"
    if from_raw_truth:
        return None
    chain = chains(ids, true)
    alone = (np.bincount(chain)[chain] == 1) & (ids != NOISE)
    crowds, counts = np.unique(ids[alone], return_counts=True)
    if len(stray) and counts.max(initial=0) > _CROWD:
        return (
            f"particle {crowds[counts.argmax()]} has {counts.max()} hits with no true edge, "
            "as noise has (data.noise_id names the id of noise)"
        )
    if position is not None:
        shared, every = separate_chains(ids, chain, position, 2), np.unique(ids[ids != NOISE])
        if len(shared) > _MOST_SHARED_IDS * len(every):
            return (
                f"{len(shared)} of its {len(every)} particle ids, such as {shared[0]}, are each on "
                "several separate tracks, as when ids were cut to too few bits"
            )
    return None
