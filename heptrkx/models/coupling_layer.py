"""Reversible message passing as a layer of its own."""

from typing import Any, Literal

import numpy as np
import tensorflow as tf

from heptrkx.engines.block import Links
from heptrkx.engines.plain import PlainEngine
from heptrkx.errors import InputError
from heptrkx.models.coupling import Coupling, CouplingContext, Half

State = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


class GraphCoupling(tf.Module):
    """An invertible layer over node and edge state: two couplings, one for each half.

    Args:
        width: of the node state and of the edge state; even.
        coupling: `additive` keeps volume. `affine` also scales each value by exp(s).
        hidden: width inside the perceptrons; `width` by default.
        scale_bound: the largest |s|.
        seed: of the first weights; fresh ones by default.
    """

    def __init__(
        self,
        width: int,
        coupling: Literal["additive", "affine"] = "additive",
        *,
        hidden: int | None = None,
        scale_bound: float = Coupling.scale_bound,
        seed: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        if width < 2 or width % 2:
            raise InputError(f"width is {width}, but a coupling halves it, so it must be even")
        if coupling not in ("additive", "affine"):
            raise InputError(f"coupling is {coupling!r}, but should be 'additive' or 'affine'")
        self._coupling = Coupling(width // 2, hidden or width, coupling == "affine", scale_bound)
        rng = np.random.default_rng(seed)
        self._layers = [
            {k: tf.Variable(v, name=k) for k, v in self._coupling.initial_weights(rng).items()}
            for _ in range(2)
        ]

    def forward(self, nodes: Any, edges: Any, senders: Any, receivers: Any) -> State:
        """New nodes [N, width] and edges [E, width], and log |det| of the layer's Jacobian."""
        (one, two), (first, second) = self._prepare(nodes, edges, senders, receivers)
        first, log_det = self._coupling.forward(one, first, second)
        second, more = self._coupling.forward(two, second, first)
        return _joined(first, second, log_det + more)

    def inverse(self, nodes: Any, edges: Any, senders: Any, receivers: Any) -> State:
        """The nodes and edges that `forward` was given, and minus its log |det|."""
        (one, two), (first, second) = self._prepare(nodes, edges, senders, receivers)
        second, log_det = self._coupling.inverse(two, second, first)
        first, more = self._coupling.inverse(one, first, second)
        return _joined(first, second, log_det + more)

    __call__ = forward

    def _prepare(
        self, nodes: Any, edges: Any, senders: Any, receivers: Any
    ) -> tuple[list[CouplingContext], list[Half]]:
        nodes, edges = tf.cast(nodes, tf.float32), tf.cast(edges, tf.float32)
        width = 2 * self._coupling.width
        for what, state in (("nodes", nodes), ("edges", edges)):
            if state.shape.rank != 2 or state.shape[1] != width:
                raise InputError(f"{what} have shape {state.shape}, but need [rows, {width}]")
        ends = tf.cast(receivers, tf.int32), tf.cast(senders, tf.int32)
        links = Links(ends, tf.shape(nodes)[0])
        contexts = [
            CouplingContext(
                {k: tf.convert_to_tensor(v) for k, v in layer.items()}, links, PlainEngine()
            )
            for layer in self._layers
        ]
        return contexts, list(map(Half, tf.split(nodes, 2, axis=1), tf.split(edges, 2, axis=1)))


def _joined(first: Half, second: Half, log_det: tf.Tensor) -> State:
    nodes, edges = (tf.concat(both, axis=1) for both in zip(first, second, strict=True))
    return nodes, edges, log_det
