"""How much memory a step needs, from sizes alone.

The unit is a row: one edge's state, `model.hidden` floats. The tables are fitted to measured peaks
of whole training processes on a CPU; benchmarks/memory.py checks them.
"""

from dataclasses import dataclass, replace
from typing import Any

from heptrkx.graph import Inputs
from heptrkx.settings.sections import Config, ModelSettings

SCORING = "scoring"  # a forward pass alone, beside the three activation modes

_MB = 1_000_000
_PROCESS = {"fused": 800 * _MB, "tf": 850 * _MB, "xla": 1050 * _MB}  # libraries and compiler
_DEVICE = 600 * _MB  # an accelerator's context
_COMPILED_STEP = {"fused": 5 * _MB, "tf": 15 * _MB, "xla": 35 * _MB}  # for each unrolled step

# Rows for each edge: a fixed number, and more for each step. Then the same for each node.
_Rows = tuple[float, float, float, float]
_LEAN: dict[tuple[str, str], _Rows] = {
    ("interaction", "recompute"): (2.6, 1.0, 4, 5),
    ("additive", "recompute"): (3.0, 1.1, 5, 6),
    ("affine", "recompute"): (4.0, 4.2, 6, 9),
    ("heptrkx", "recompute"): (6.8, 1.0, 12, 7),
    ("additive", "invert"): (3.6, 0, 9, 0),
    ("affine", "invert"): (6.2, 0, 11, 0),
    ("interaction", SCORING): (2.6, 0, 6, 0),
    ("additive", SCORING): (3.0, 0, 7, 0),
    ("affine", SCORING): (4.5, 0, 8, 0),
    ("heptrkx", SCORING): (5.0, 0, 12, 0),
}
_KEEP: dict[tuple[str, str], _Rows] = {
    ("interaction", "fused"): (5.6, 3.1, 5, 5),
    ("additive", "fused"): (5.2, 4.1, 5, 6),
    ("affine", "fused"): (5.2, 7.8, 5, 10),
    ("heptrkx", "fused"): (6.8, 3.1, 10, 5),
    ("interaction", "tf"): (9.5, 6.3, 10, 8),
    ("additive", "tf"): (11.0, 9.5, 10, 11),
    ("affine", "tf"): (10.0, 13.5, 10, 17),
    ("heptrkx", "tf"): (10.0, 3.2, 12, 6),
    ("interaction", "xla"): (12.5, 10.4, 14, 12),
    ("additive", "xla"): (14.0, 16.0, 15, 18),
    ("affine", "xla"): (14.0, 22.5, 15, 25),
    ("heptrkx", "xla"): (10.0, 11.5, 15, 13),
}
# A convolution that keeps everything, on an engine that skips what it need not compute (`tf`)
# and on one that gathers a row for every message (`xla`). These are rough upper bounds.
_CONVOLUTION: dict[str, _Rows] = {"tf": (0.2, 0.2, 3, 4), "xla": (4, 3, 4, 5)}
_SAMPLED_CONVOLUTION: _Rows = (0.1, 0.05, 3, 0.2)  # on `tf`: most nodes feed one layer alone
_EDGE_HEAD = 6  # rows for each edge that a convolution scores
# Bytes for the loader's two batches and the event in hand, geometric features, and the loss.
_EDGE_BYTES, _NODE_BYTES, _COPIES = 150, 60, 4


@dataclass(frozen=True)
class Footprint:
    model: ModelSettings
    inputs: Inputs
    engine: str
    replicas: int = 1  # that share this memory
    on_host: bool = True
    sampled: bool = False
    held: int = 0  # bytes of the store in this memory

    @classmethod
    def of(cls, config: Config, inputs: Inputs, engine: str, **more: Any) -> "Footprint":
        return cls(config.model, inputs, engine, sampled=bool(config.sampling.fanout), **more)

    @property
    def modes(self) -> list[str]:
        """Those that this model has, fastest first, which is also largest first."""
        if not self.model.built_in:
            return ["keep"]
        return ["keep", "invert" if self.model.reversible else "recompute"]

    def rates(self, mode: str) -> tuple[float, float]:
        """Bytes for each node and each edge. What a user's own module holds is not known."""
        node = _NODE_BYTES + 4 * _COPIES * self.inputs.node_features
        edge = _EDGE_BYTES + 4 * _COPIES * self.inputs.edge_features
        if self.model.built_in:
            assert self.model.hidden and self.model.steps
            rows = self._rows(mode)
            edge += round(4 * self.model.hidden * (rows[0] + rows[1] * self.model.steps))
            node += round(4 * self.model.hidden * (rows[2] + rows[3] * self.model.steps))
        return node * self.replicas, edge * self.replicas

    def _rows(self, mode: str) -> _Rows:
        model = self.model
        if not model.convolves:
            kind = model.coupling if model.reversible else model.name
            return _KEEP[kind, self.engine] if mode == "keep" else _LEAN[kind, mode]
        assert model.hidden
        if self.sampled and self.engine == "tf" and mode != SCORING:
            return _SAMPLED_CONVOLUTION
        edge, edge_step, node, node_step = _CONVOLUTION[self.engine]
        if self.engine == "xla":  # the first layer's messages are as wide as the features
            edge += 2 * self.inputs.node_features / model.hidden
        edge += _EDGE_HEAD * (mode == "keep" and not self.inputs.classes)
        if mode == "keep":
            return edge, edge_step, node, node_step
        return edge + edge_step, 0, node + node_step, 0 if mode == SCORING else 1

    def peak(self, nodes: int, edges: int, mode: str) -> int:
        """Resident bytes of the process, or of the accelerator."""
        fixed = _DEVICE
        if self.on_host:
            unrolled = 1 if mode in ("invert", SCORING) else self.model.steps or 1
            fixed = _PROCESS[self.engine] + _COMPILED_STEP[self.engine] * unrolled + self.held
        per_node, per_edge = self.rates(mode)
        return int(fixed + per_node * nodes + per_edge * edges)

    def while_splitting(self, nodes: int, edges: int) -> int:
        """What the loader holds of a whole event while it cuts pieces from it."""
        features = nodes * self.inputs.node_features + edges * self.inputs.edge_features
        return (60 * nodes + 20 * edges + 4 * features) * self.on_host

    def if_reversible(self) -> "Footprint | None":
        if (
            self.model.name != "interaction"
            or self.model.reversible
            or (self.model.hidden or 0) % 2
        ):
            return None
        return replace(self, model=self.model.model_copy(update={"reversible": True}))
