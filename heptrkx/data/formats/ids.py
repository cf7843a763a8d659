"""Ids as files hold them, of any type, to 64-bit integers with one value for noise."""

import logging

import numpy as np

from heptrkx.data.particle_ids import chains, separate_chains
from heptrkx.errors import InputError
from heptrkx.event.graph import NOISE, EventGraph

log = logging.getLogger(__name__)

_USUAL_HITS = 4  # of a particle, at the least
_MOST_COLLISIONS = 0.01  # of a graph's ids; past this the floats are too coarse to be trusted


def exact_ids(role: str, name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """Under `role`. Floats too large to be exact are kept under another name."""
    if values.dtype.kind != "f":
        fits = values.dtype != np.uint64 or values.max(initial=0) < 2**63
        return {role: values.astype(np.int64) if fits else values}
    if _are_exact(name, values):
        return {role: values.astype(np.int64)}
    log.warning(
        "%s is %s, in which different 64-bit ids collide: it is kept as %s_float, and is not "
        "used for track metrics",
        *(name, values.dtype, role),
    )
    return {f"{role}_float": values}


def particle_ids(
    name: str,
    values: np.ndarray,
    graph: EventGraph,
    listed: np.ndarray | None,
    noise_id: int | None,
    zero_is_noise: bool,
) -> dict[str, np.ndarray]:
    """The column `particle_id`, unless its floats cannot be shown to be sound.

    Args:
        listed: [2, T] all true segments, where the file lists them apart from its edges.
        zero_is_noise: the format's habit, which the true edges can overrule.
    """
    true = listed
    if true is None and graph.labels is not None:
        true = np.stack([graph.senders, graph.receivers])[:, graph.labels]
    if noise_id is None:
        noise = _noise(values, np.zeros((2, 0), int) if true is None else true, zero_is_noise)
    else:
        noise = (values == noise_id) | (values == NOISE)
    if values.dtype.kind == "f":
        noise |= np.isnan(values)
    values = np.where(noise, 0, values)
    if values.dtype.kind != "f" or _are_exact(name, values):
        return {"particle_id": np.where(noise, NOISE, _as_int64(values))}
    groups = np.where(noise, NOISE, np.unique(values, return_inverse=True)[1])
    parts = None if true is None else _parts(groups, true, listed is not None, graph)
    if parts is None:
        return exact_ids("particle_id", name, values)
    log.info(
        "%s is %s, in which ids can collide; the true edges tell them apart", name, values.dtype
    )
    distinct, ids = np.unique(np.stack([groups, parts]), axis=1, return_inverse=True)
    if distinct.shape[1] == len(np.unique(groups)):  # none had collided
        ids = _as_int64(values)
    return {"particle_id": np.where(noise, NOISE, ids)}


def _are_exact(name: str, values: np.ndarray) -> bool:
    if not (np.isfinite(values) & (values == np.floor(values))).all():
        raise InputError(f"{name} must hold whole numbers")
    return bool(np.abs(values).max(initial=0) <= 2.0 ** (np.finfo(values.dtype).nmant + 1))


def _as_int64(values: np.ndarray) -> np.ndarray:
    """Ids that do not fit keep their bits, or as floats get their ranks."""
    if values.dtype.kind == "f" and np.abs(values).max(initial=0) >= 2.0**63:
        return np.unique(values, return_inverse=True)[1]
    return values.astype(np.int64)


def _noise(values: np.ndarray, true: np.ndarray, zero_is_noise: bool) -> np.ndarray:
    """bool [N]. A particle has few hits and true edges among them; noise has neither."""
    ids, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    senders, receivers = group[true]
    linked = np.isin(np.arange(len(ids)), senders[senders == receivers])
    marks = ids < 0  # unless a narrow type has wrapped a particle's id around
    if values.dtype.kind == "u":
        marks |= ids == np.iinfo(values.dtype).max  # what -1 becomes
    # Ids as large as TrackML's have not been numbered afresh from 0.
    if zero_is_noise or ids.max(initial=0) > 2**32:
        marks |= ids == 0
    crowded = (ids == 0) & (counts > 3 * counts[ids != 0].max(initial=_USUAL_HITS))
    return ((marks & ~linked) | crowded | (ids == NOISE))[group]


def _parts(
    groups: np.ndarray, true: np.ndarray, complete: bool, graph: EventGraph
) -> np.ndarray | None:
    """[N] which of the particles that share its float each hit is of, if that can be told."""
    chain = chains(groups, true)
    if complete:  # every particle with two hits is one chain of the list
        alone = np.bincount(chain)[chain] == 1
        return np.where(alone | (groups == NOISE), -1, chain)
    if graph.coordinates is None:
        whole = len(np.unique(chain[groups != NOISE])) == len(np.unique(groups[groups != NOISE]))
        return np.zeros_like(groups) if whole else None
    collided = separate_chains(groups, chain, graph.coordinates.of(graph.nodes), fewest_hits=1)
    if len(collided) > _MOST_COLLISIONS * len(np.unique(groups)):
        return None
    return np.where(np.isin(groups, collided), chain, -1)
