"""Dropout whose mask is a hash of each node's key, not the next draw of a generator.

A rebuilt hop gets the mask it had, and so does a node on another rank, in another place in a
pack or in a piece of a split graph. native/network/copy_steps.cc has the same hash.
"""

from typing import NamedTuple

from heptrkx.engines.block import Tensor


class Dropout(NamedTuple):
    rate: float = 0.0
    keys: Tensor | None = None  # uint32 [N], from the seed, step, graph and node

    def __call__(self, values: Tensor, layer: Tensor | int) -> Tensor:
        if not self.rate or self.keys is None:
            return values
        import tensorflow as tf

        def word(value: int) -> Tensor:
            return tf.constant(value, tf.uint32)

        def shifted(bits: Tensor, by: int) -> Tensor:
            return tf.bitwise.right_shift(bits, word(by))

        width = values.shape[1]
        columns = tf.cast(layer * 65536 + tf.range(width), tf.uint32)
        bits = self.keys[:, None] + columns * word(0x9E3779B9)
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's constants
            bits = tf.bitwise.bitwise_xor(bits, shifted(bits, shift)) * word(factor)
        keep = tf.cast(shifted(bits, 8), tf.float32) >= self.rate * 2**24
        return tf.where(keep, values / (1 - self.rate), 0.0)
