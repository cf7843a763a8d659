"""Dropout whose mask is a hash of each node's key, not the next draw of a generator.

A rebuilt hop gets the mask it had, and so does a node on another rank, in another place in a
pack or in a piece of a split graph.
"""

from typing import NamedTuple

import tensorflow as tf


class Dropout(NamedTuple):
    rate: float = 0.0
    keys: tf.Tensor | None = None  # uint32 [N], from the seed, step, graph and node

    def __call__(self, values: tf.Tensor, layer: tf.Tensor | int) -> tf.Tensor:
        if not self.rate or self.keys is None:
            return values
        width = values.shape[1]
        columns = tf.cast(layer * 65536 + tf.range(width), tf.uint32)
        bits = self.keys[:, None] + columns * _word(0x9E3779B9)
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's constants
            bits = tf.bitwise.bitwise_xor(bits, _shifted(bits, shift)) * _word(factor)
        keep = tf.cast(_shifted(bits, 8), tf.float32) >= self.rate * 2**24
        return tf.where(keep, values / (1 - self.rate), 0.0)


def _word(value: int) -> tf.Tensor:
    return tf.constant(value, tf.uint32)


def _shifted(bits: tf.Tensor, by: int) -> tf.Tensor:
    return tf.bitwise.right_shift(bits, _word(by))
