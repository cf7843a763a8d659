"""Which graphs are held out to validate on, and which the size limits leave out."""

import logging

import numpy as np

from heptrkx.data.dataset import Dataset, event_name
from heptrkx.errors import InputError
from heptrkx.settings.data import DataSettings

log = logging.getLogger(__name__)

_HELD_OUT = 0.1


def hold_out(names: list[str], seed: int, quietly: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The graphs to train on and those to validate on. The sectors of one event stay together."""
    events, which = np.unique(list(map(event_name, names)), return_inverse=True)
    if len(events) < 2:
        if not quietly:
            log.warning(
                "there is one event and no data.valid, so nothing is held out to validate on"
            )
        return np.arange(len(names)), np.arange(0)
    count = max(1, round(_HELD_OUT * len(events)))
    held = np.isin(which, np.random.default_rng(seed).permutation(len(events))[:count])
    return np.flatnonzero(~held), np.flatnonzero(held)


def limits_text(settings: DataSettings) -> str:
    limits = {"data.max_nodes": settings.max_nodes, "data.max_edges": settings.max_edges}
    return " with ".join(f"{key}={value}" for key, value in limits.items() if value)


def edge_share(dataset: Dataset, some: np.ndarray, of: np.ndarray) -> float:
    return float(dataset.n_edges[some].sum() / max(dataset.n_edges[of].sum(), 1))


def filter_by_size(
    dataset: Dataset, graph_ids: np.ndarray, settings: DataSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Of these training graphs, those that are kept, and those among them that must be split."""
    over = graph_ids[settings.is_oversize(dataset.n_nodes, dataset.n_edges)[graph_ids]]
    limits, graphs = limits_text(settings), f"{len(graph_ids)} training {dataset.noun}s"

    def size(graph_id: int) -> str:
        return f"{dataset.n_nodes[graph_id]:,} nodes and {dataset.n_edges[graph_id]:,} edges"

    if not len(over):
        if limits:
            log.info("%s leaves out 0 of %s", limits, graphs)
        return graph_ids, over
    if settings.oversize == "split":
        return graph_ids, over
    if settings.oversize == "error":
        raise InputError(
            f"{len(over)} {dataset.noun}s are over {limits} and data.oversize=error; the first is "
            f"{dataset.names[over[0]]}, with {size(over[0])}"
        )
    if len(over) == len(graph_ids):
        raise InputError(
            f"{limits} leaves none of the {graphs}: the one with fewest edges has "
            f"{size(over[np.argmin(dataset.n_edges[over])])}. Raise the limit, or set "
            "data.oversize=split."
        )
    log.warning(
        "%s leaves out %d of %s, with %.1f%% of the edges",
        *(limits, len(over), graphs, 100 * edge_share(dataset, over, graph_ids)),
    )
    return np.setdiff1d(graph_ids, over), over[:0]
