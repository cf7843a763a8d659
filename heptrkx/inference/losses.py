"""The loss of each target, as `train.loss` says, and their weighted sum."""

import inspect
import logging
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from heptrkx.errors import InputError
from heptrkx.loading.batch import Batch
from heptrkx.models.graph_tensors import TargetLogits
from heptrkx.settings.sections import LOSSES
from heptrkx.system.user_code import import_checked, users_errors
from heptrkx.tasks.task import Task

log = logging.getLogger(__name__)

# [K, T] from a model's K outputs, [K, E] or [K, N, classes], and labels [T].
Loss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

_PROBED = 6  # targets


def weighted_loss(loss: Loss, logits: Sequence[tf.Tensor], batch: Batch) -> tf.Tensor:
    """Summed over the targets with their weights, and averaged over the model's outputs."""
    labels, weights = batch.labels, batch.weights
    if isinstance(logits, TargetLogits):
        labels, weights = (tf.gather(each, logits.rows) for each in (labels, weights))
        logits = [logits.values]
    return tf.reduce_sum(loss(tf.stack(logits), labels) * weights) / len(logits)


def loss_of(task: Task, node_outputs: int) -> Loss:
    name, gamma = task.train.loss, task.train.focal_gamma

    def focal(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        plain = task.loss(logits, labels)
        wrong = tf.maximum(-tf.math.expm1(-plain), 1e-12)  # a power's slope may be infinite at 0
        return (tf.square(wrong) if gamma == 2 else wrong**gamma) * plain

    if name in LOSSES:
        return focal if name == "focal" else task.loss
    log.info("importing %s, for train.loss=%s", name.partition(":")[0], name)
    with users_errors("train.loss", name):
        function = _by_meaning(import_checked(name, inspect.isfunction, "a Python function"))
        _check_apart(function, node_outputs)

    def own(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return tf.stack([function(each, labels) for each in tf.unstack(logits)])

    return own


def _by_meaning(function: Callable[..., tf.Tensor]) -> Loss:
    """The logits come first, unless its arguments' names say otherwise."""
    names = inspect.signature(function).parameters.keys()
    for logits, labels in (("logits", "labels"), ("y_pred", "y_true")):
        if {logits, labels} <= names:
            break
    else:
        return function
    return lambda *given: function(**dict(zip((logits, labels), given, strict=True)))


def _check_apart(function: Loss, node_outputs: int) -> None:
    """Were a target's loss to depend on the others, it would change with ranks and padding."""
    shape = (_PROBED, node_outputs) if node_outputs else (_PROBED,)
    logits = tf.constant(np.random.default_rng(0).normal(size=shape), tf.float32)
    labels = tf.constant([0, 1, 1, 0, 0, 0], tf.float32)
    every = function(logits, labels)
    if getattr(every, "shape", None) != (_PROBED,):
        found = getattr(every, "shape", type(every).__name__)
        raise InputError(
            f"must return one loss a target, with no sum or mean, but for {_PROBED} it gave {found}"
        )
    if not np.allclose(function(logits[:2], labels[:2]), every[:2], 1e-4, 1e-6):
        raise InputError(
            "gives a target a loss that depends on the other targets, or is not finite, so the "
            "result would change with the number of ranks. For class weights there is "
            "train.true_edge_weight."
        )
