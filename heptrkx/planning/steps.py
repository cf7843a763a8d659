"""Which graphs share a step, and which replica takes each: pure functions of their sizes."""

import heapq
from collections.abc import Callable, Sequence

import numpy as np

# How far a graph may move in the order by size, in steps: enough to change its companions.
_JITTER = 1.5


def group(sizes: np.ndarray, per_step: int, seed: int, epoch: int) -> list[np.ndarray]:
    """An epoch's steps, as indices into `sizes`. The number of replicas plays no part.

    Graphs of similar size share a step. A short step gets the smallest, where idling costs least.
    """
    rng = np.random.default_rng([seed, epoch, 0])
    shuffled = rng.permutation(len(sizes))  # breaks ties
    largest_first = shuffled[np.argsort(-sizes[shuffled], kind="stable")]
    places = np.arange(len(sizes)) + rng.uniform(0, _JITTER * per_step, len(sizes))
    steps = np.split(largest_first[np.argsort(places)], range(per_step, len(sizes), per_step))
    return [steps[at] for at in rng.permutation(len(steps))]


def assign(costs: np.ndarray, replicas: int) -> np.ndarray:
    """The replica of each item: the costliest first, each to the least loaded."""
    order = np.argsort(-costs, kind="stable")
    owners = np.empty(len(costs), int)
    owners[order[:replicas]] = np.arange(min(replicas, len(costs)))
    if len(costs) > replicas:
        loads = [(cost, at) for at, cost in enumerate(costs[order[:replicas]].tolist())]
        heapq.heapify(loads)
        for item, cost in zip(order[replicas:], costs[order[replicas:]].tolist(), strict=True):
            load, owners[item] = loads[0]
            heapq.heapreplace(loads, (load + cost, loads[0][1]))
    return owners


def pack(
    n_nodes: Sequence[int], n_edges: Sequence[int], fits: Callable[[int, int], bool], most: int
) -> list[list[int]]:
    """Runs of at most `most` items, each as long as still `fits`."""
    packs: list[list[int]] = []
    nodes = edges = 0
    for item, (more_nodes, more_edges) in enumerate(zip(n_nodes, n_edges, strict=True)):
        nodes, edges = nodes + more_nodes, edges + more_edges
        if not packs or len(packs[-1]) == most or not fits(nodes, edges):
            packs.append([])
            nodes, edges = more_nodes, more_edges
        packs[-1].append(item)
    return packs
