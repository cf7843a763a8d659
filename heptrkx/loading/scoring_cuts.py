"""How to cut graphs so that they can be scored within the memory budget. None is ever left out."""

import logging
import math

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.errors import InputError
from heptrkx.event.graph import MAX_EDGES, MAX_NODES, EventGraph
from heptrkx.loading.seeds import with_samples
from heptrkx.loading.splitting import Splitter
from heptrkx.loading.subgraph import Loading
from heptrkx.planning.memory import MemoryPlan
from heptrkx.planning.subgraphs import Piece, Subgraphs
from heptrkx.specs.memory import SCORING

log = logging.getLogger(__name__)

ON_SAMPLES = ". For scores that are not exact, on samples: --set sampling.evaluation=sampled"


def are_too_large(memory: MemoryPlan, dataset: Dataset, graph_ids: np.ndarray) -> np.ndarray:
    """To be scored whole."""
    nodes, edges = dataset.n_nodes[graph_ids], dataset.n_edges[graph_ids]
    needs = memory.footprint.peak(nodes, edges, SCORING)
    return (needs > memory.budget) | (nodes > MAX_NODES) | (edges > MAX_EDGES)


def cut_for_scoring(
    loading: Loading, memory: MemoryPlan, dataset: Dataset, graph_ids: np.ndarray
) -> Subgraphs:
    """Graphs stay whole if they fit. Others are sampled if the user has asked for that, or else
    split: exactly, if that can be done."""
    needs = memory.footprint.peak(dataset.n_nodes[graph_ids], dataset.n_edges[graph_ids], SCORING)
    too_large = are_too_large(memory, dataset, graph_ids)
    whole = Subgraphs.of(dataset, graph_ids, {}, halo=0)
    if not too_large.any():
        return whole
    if loading.sampling.fanout and loading.sampling.evaluation == "sampled":
        log.info(
            "%d graph(s) are too large to score whole in runtime.memory_budget, so they are "
            "scored on samples with sampling.fanout=%s",
            *(too_large.sum(), loading.sampling.fanout),
        )
        return with_samples(loading, whole, too_large, apart=False)
    reach, problem = loading.model.reach, "data.halo is not set"
    for halo in dict.fromkeys(hops for hops in (reach, loading.halo) if hops is not None):
        try:
            splits = {
                graph_id: _split(loading, memory, dataset, graph_id, halo)
                for graph_id in graph_ids[too_large].tolist()
            }
        except InputError as error:
            problem = str(error)
            continue
        log.info(
            "%d graph(s) are too large to score whole, so they are split with a halo of %d, %s",
            *(len(splits), halo, "which changes no score" if halo == reach else "as in training"),
        )
        return Subgraphs.of(dataset, graph_ids, splits, halo)
    raise InputError(
        f"{dataset.label}: scoring {dataset.names[graph_ids[needs.argmax()]]} whole needs "
        f"runtime.memory_budget={math.ceil(needs.max() / 1e6)}MB, where it is "
        f"{memory.budget / 1e6:.0f} MB, and splitting fails: {problem}"
        f"{ON_SAMPLES if loading.sampling.fanout else ''}"
    )


def _split(
    loading: Loading, memory: MemoryPlan, dataset: Dataset, graph_id: int, halo: int
) -> list[Piece]:
    if dataset.n_nodes[graph_id] > MAX_NODES or dataset.n_edges[graph_id] > MAX_EDGES:
        raise InputError("it is too large to hold in memory")
    graph, coordinates = dataset.read(graph_id, ()), loading.signature.coordinates
    return pieces_that_fit(Splitter(graph, coordinates, halo, loading.task.on_nodes), graph, memory)


def pieces_that_fit(splitter: Splitter, graph: EventGraph, memory: MemoryPlan) -> list[Piece]:
    fraction = memory.fraction_that_fits(graph.n_nodes, graph.n_edges, SCORING)
    if fraction <= 0:
        raise InputError("the budget leaves no room for a piece")
    return splitter.divide(fraction * graph.n_nodes, fraction * graph.n_edges)
