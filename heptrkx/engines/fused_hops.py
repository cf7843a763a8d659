"""A graph convolution's hops on the fused op."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from heptrkx.engines.block import Links, Tensors
from heptrkx.engines.hops import Hop
from heptrkx.engines.tensor_engine import shaped_like


@dataclass(frozen=True, kw_only=True)
class FusedHop(Hop):
    """Its messages are sorted by output row."""

    ops: Any
    starts: tf.Tensor  # int32 [outputs + 1] the first message of each

    def message_counts(self) -> tf.Tensor:
        return tf.cast(self.starts[1:] - self.starts[:-1], tf.float32)[:, None]

    def spread(self, values: tf.Tensor, weights: tf.Tensor, own: tf.Tensor | None) -> Tensors:
        @tf.custom_gradient
        def fused(*given: tf.Tensor) -> tuple[Tensors, Callable[..., Any]]:
            arguments = self.starts, self.source, self.own, *given[:2], given[2:]

            def backward(*d_outs: tf.Tensor) -> Tensors:
                d_values = self.ops.heptrkx_spread_values_grad(*arguments, d_outs)
                d_weights, d_own = self.ops.heptrkx_spread_weights_grad(*arguments, d_outs)
                return shaped_like([d_values, d_weights, *d_own], given)

            outs = self.ops.heptrkx_spread(*arguments, outs_parts=weights.shape[1] + (own is None))
            for out in outs:
                out.set_shape([None, values.shape[1]])
            return outs, backward

        return fused(values, weights, *([] if own is None else [own]))

    def attention(self, as_target: tf.Tensor, as_source: tf.Tensor) -> Tensors:
        @tf.custom_gradient
        def fused(*given: tf.Tensor) -> tuple[Tensors, Callable[..., Any]]:
            arguments = self.starts, self.source, self.own, *given
            weights = list(self.ops.heptrkx_attend(*arguments))
            for each in weights:
                each.set_shape([None, as_source.shape[1]])

            def backward(*upstream: tf.Tensor) -> Tensors:
                found = self.ops.heptrkx_attend_grad(*arguments, *weights, *upstream)
                return shaped_like(found, given)

            return weights, backward

        return fused(as_target, as_source)


def fused_hops(
    ops: Any, links: Links, passed: tf.Tensor, needed: tf.Tensor, layers: int
) -> list[Hop]:
    found = ops.heptrkx_trim(links.ends, passed, needed, layers=layers)
    for indices in tf.nest.flatten(found):
        indices.set_shape([None])
    return [
        FusedHop(
            to, source, tf.size(own), None, own, nodes if layer else None, ops=ops, starts=starts
        )
        for layer, (starts, source, own, to, nodes) in enumerate(zip(*found, strict=True))
    ]
