"""A short list of padded shapes, fitted to the sizes that will be padded."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_CANDIDATES = 256
_RISE = 1.25
_WORTH_A_COMPILE = 0.005  # share of all edge slots that one more shape must save


class Shape(NamedTuple):
    nodes: int
    edges: int

    def holds(self, nodes: int, edges: int) -> bool:
        """Padding edges need a spare node to join, so nodes never fill a shape."""
        return nodes < self.nodes and edges <= self.edges


def fit_ladder(n_nodes: np.ndarray, n_edges: np.ndarray, most: int) -> list[Shape]:
    """At most `most` shapes, rising in both sizes, that pad these graphs with the fewest edges."""
    sizes = np.sort(np.maximum(n_edges, 1))
    picks = np.linspace(len(sizes) - 1, 0, min(_CANDIDATES, len(sizes))).astype(int)
    spaced = np.searchsorted(sizes, np.linspace(sizes[0], sizes[-1], _CANDIDATES // 2))
    rungs = np.unique(sizes[np.concatenate([picks, spaced])])
    covered = np.searchsorted(sizes, rungs, side="right")

    # slots[j]: fewest edge slots for the graphs up to rung j, with rung j as the top shape.
    extra = (covered - covered[:, None]) * rungs.astype(float)  # [rung below, rung above]
    extra[np.tril_indices(len(rungs))] = np.inf
    slots, below = covered * rungs.astype(float), []
    for _ in range(most - 1):
        options = slots[:, None] + extra
        if options[:, -1].min() > slots[-1] * (1 - _WORTH_A_COMPILE):
            break
        slots = options.min(axis=0)
        below.append(options.argmin(axis=0))
    chosen = [len(rungs) - 1]
    for step in reversed(below):
        chosen.insert(0, step[chosen[0]])
    return [Shape(int(n_nodes[n_edges <= edges].max()) + 1, int(edges)) for edges in rungs[chosen]]


def shape_for(ladder: Sequence[Shape], nodes: int, edges: int) -> Shape:
    """The lowest that holds this size. A sample or slice may outgrow the top, which then rises."""
    shape = next((shape for shape in ladder if shape.holds(nodes, edges)), ladder[-1])
    while not shape.holds(nodes, edges):
        shape = Shape(*(math.ceil(size * _RISE) for size in shape))
    return shape
