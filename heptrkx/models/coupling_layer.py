"""Reversible message passing as a layer of its own."""

from typing import Any, Literal

import numpy as np
import tensorflow as tf

from heptrkx.engines.block import Links
from heptrkx.errors import InputError
from heptrkx.models.coupling import Coupling, CouplingContext, Half
from heptrkx.models.inversion import inverse
from heptrkx.models.surroundings import fastest_engine


class GraphCoupling(tf.Module):
    """An invertible layer over node and edge state: two couplings, one for each half.

    It takes a GraphsTuple with nodes [N, width] and edges [E, width].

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

    def forward(self, graph: Any) -> tuple[Any, tf.Tensor]:
        """Return the new graph, and log |det| of the layer's Jacobian."""
        return self._apply(graph, backwards=False)

    def inverse(self, graph: Any) -> tuple[Any, tf.Tensor]:
        """Return the graph that `forward` was given, and minus its log |det|."""
        return self._apply(graph, backwards=True)

    def __call__(self, graph: Any) -> Any:
        return self.forward(graph)[0]

    @tf.autograph.experimental.do_not_convert
    def _apply(self, graph: Any, backwards: bool) -> tuple[Any, tf.Tensor]:
        nodes, edges = tf.cast(graph.nodes, tf.float32), tf.cast(graph.edges, tf.float32)
        width = 2 * self._coupling.width
        for what, state in (("nodes", nodes), ("edges", edges)):
            if state.shape.rank != 2 or state.shape[1] != width:
                raise InputError(f"{what} have shape {state.shape}, but need [rows, {width}]")
        ends = tf.cast(graph.receivers, tf.int32), tf.cast(graph.senders, tf.int32)
        links, engine = Links(ends, tf.shape(nodes)[0]), fastest_engine()
        one, two = (
            CouplingContext({k: tf.convert_to_tensor(v) for k, v in layer.items()}, links, engine)
            for layer in self._layers
        )
        first, second = map(Half, tf.split(nodes, 2, axis=1), tf.split(edges, 2, axis=1))
        if backwards:
            second, raw = inverse(self._coupling, two, second, first)
            first, more = inverse(self._coupling, one, first, second)
        else:
            first, raw = self._coupling.forward(one, first, second)
            second, more = self._coupling.forward(two, second, first)
        nodes, edges = (tf.concat(both, axis=1) for both in zip(first, second, strict=True))
        total = sum((tf.reduce_sum(tf.tanh(each)) for each in (*raw, *more)), tf.constant(0.0))
        log_det = self._coupling.scale_bound * total
        return graph.replace(nodes=nodes, edges=edges), -log_det if backwards else log_det
