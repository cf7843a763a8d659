"""What a public layer knows of where it is called: its engine, and in a run what the data is."""

import functools
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import tensorflow as tf

from heptrkx.engines.block import Engine, Links
from heptrkx.engines.fused import FusedEngine
from heptrkx.engines.op import op_library
from heptrkx.engines.plain import PlainEngine
from heptrkx.errors import InputError
from heptrkx.event.graph import Signature

log = logging.getLogger(__name__)


class Surroundings(NamedTuple):
    engine: Engine
    signature: Signature


_current: ContextVar[Surroundings | None] = ContextVar("surroundings", default=None)


@contextmanager
def surrounded_by(engine: Engine, signature: Signature) -> Iterator[None]:
    """Around each call of a user's module that the trainer or an export makes."""
    token = _current.set(Surroundings(engine, signature))
    try:
        yield
    finally:
        _current.reset(token)


def of_the_run() -> Surroundings | None:
    return _current.get()


def fastest_engine() -> Engine:
    """The run's; or outside one, the fused op where it serves. XLA cannot compile that."""
    if tf.__internal__.get_enclosing_xla_context():
        run = of_the_run()
        return run.engine if run and isinstance(run.engine, PlainEngine) else PlainEngine()
    if run := of_the_run():
        return run.engine
    return FusedEngine() if _can_fuse() else PlainEngine()


def links_of(graph: Any) -> Links:
    """Of a GraphsTuple. Padding is a graph of its own, so it needs no mask."""
    ends = tf.cast(graph.receivers, tf.int32), tf.cast(graph.senders, tf.int32)
    return Links(ends, tf.shape(graph.nodes)[0])


@functools.cache
def _can_fuse() -> bool:
    if any(tf.config.get_visible_devices(kind) for kind in ("GPU", "TPU")):
        return False
    try:
        op_library()
    except InputError as error:
        log.warning("heptrkx.layers run on plain TensorFlow ops, because %s", error)
        return False
    return True
