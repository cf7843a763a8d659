"""Reversible message passing as a layer of its own."""

from typing import Any, Literal

import numpy as np
import tensorflow as tf

from heptrkx.engines.block import Engine, Links
from heptrkx.engines.plain import PlainEngine
from heptrkx.errors import InputError
from heptrkx.models.coupling import Coupling, CouplingContext, Half
from heptrkx.models.surroundings import fastest_engine, of_the_run

State = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


class GraphCoupling(tf.Module):
    """An invertible layer over node and edge state: two couplings, one for each half.

    It takes a GraphsTuple with nodes [N, width] and edges [E, width], or those arrays with senders
    [E] and receivers [E].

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

    def forward(
        self, nodes: Any, edges: Any = None, senders: Any = None, receivers: Any = None
    ) -> Any:
        """New nodes [N, width] and edges [E, width], and log |det| of the layer's Jacobian.

        Given one GraphsTuple in place of the arrays, it returns a GraphsTuple and log |det|.
        """
        return self._either_way(False, nodes, edges, senders, receivers)

    def inverse(
        self, nodes: Any, edges: Any = None, senders: Any = None, receivers: Any = None
    ) -> Any:
        """What `forward` was given, in the same form, and minus its log |det|."""
        return self._either_way(True, nodes, edges, senders, receivers)

    def __call__(
        self, nodes: Any, edges: Any = None, senders: Any = None, receivers: Any = None
    ) -> Any:
        """As `forward`; but for a GraphsTuple it returns just that, as the other layers do."""
        result = self.forward(nodes, edges, senders, receivers)
        return result[0] if edges is None else result

    @tf.autograph.experimental.do_not_convert
    def _either_way(self, backwards: bool, given: Any, *others: Any) -> Any:
        """Arrays outside a run keep to plain ops, which can be differentiated twice and saved."""
        if others[0] is not None:
            engine = fastest_engine() if of_the_run() else PlainEngine()
            return self._apply(backwards, *self._prepare(engine, given, *others))
        arrays = given.nodes, given.edges, given.senders, given.receivers
        nodes, edges, log_det = self._apply(backwards, *self._prepare(fastest_engine(), *arrays))
        return given.replace(nodes=nodes, edges=edges), log_det

    def _apply(self, backwards: bool, contexts: list[CouplingContext], halves: list[Half]) -> State:
        (one, two), (first, second) = contexts, halves
        if backwards:
            second, log_det = self._coupling.inverse(two, second, first)
            first, more = self._coupling.inverse(one, first, second)
        else:
            first, log_det = self._coupling.forward(one, first, second)
            second, more = self._coupling.forward(two, second, first)
        return _joined(first, second, log_det + more)

    def _prepare(
        self, engine: Engine, nodes: Any, edges: Any, senders: Any, receivers: Any
    ) -> tuple[list[CouplingContext], list[Half]]:
        nodes, edges = tf.cast(nodes, tf.float32), tf.cast(edges, tf.float32)
        width = 2 * self._coupling.width
        for what, state in (("nodes", nodes), ("edges", edges)):
            if state.shape.rank != 2 or state.shape[1] != width:
                raise InputError(f"{what} have shape {state.shape}, but need [rows, {width}]")
        ends = tf.cast(receivers, tf.int32), tf.cast(senders, tf.int32)
        links = Links(ends, tf.shape(nodes)[0])
        contexts = [
            CouplingContext({k: tf.convert_to_tensor(v) for k, v in layer.items()}, links, engine)
            for layer in self._layers
        ]
        return contexts, list(map(Half, tf.split(nodes, 2, axis=1), tf.split(edges, 2, axis=1)))


def _joined(first: Half, second: Half, log_det: tf.Tensor) -> State:
    nodes, edges = (tf.concat(both, axis=1) for both in zip(first, second, strict=True))
    return nodes, edges, log_det
