"""Finding all the variables of a user's module, which may mix Sonnet and Keras 3.

Neither library's modules list the variables of the other's, which would then never be trained.
"""

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf


def is_keras(kind: type) -> bool:
    keras = sys.modules.get("keras")  # if it has not been imported, nothing is made of it
    return keras is not None and issubclass(kind, keras.layers.Layer)


@contextmanager
def recording_variables() -> Iterator[list[Callable[[], Any]]]:
    """Yields weak references to the variables that are made within."""
    made: list[Callable[[], Any]] = []

    def record(make: Callable[..., Any], **arguments: Any) -> Any:
        made.append(weakref.ref(variable := make(**arguments)))
        return variable

    with tf.variable_creator_scope(record):
        yield made


def variables_of(
    module: Any, made: list[Callable[[], Any]]
) -> tuple[dict[str, tf.Variable], dict[str, tf.Variable]]:
    """All of them and the trainable ones, under names that are the same in every process."""
    if is_keras(type(module)):
        # Keras can freeze a variable without TensorFlow's knowing, and numbers its layers globally.
        found = [(x.name, x.value, x.trainable) for x in module.variables]
    else:
        listed = tf.Module.variables.fget(module)  # Sonnet's own raises where there are none
        found = [(x.name.removesuffix(":0"), x, x.trainable) for x in listed]
    known = {id(variable) for _, variable, _ in found}
    unlisted = (x for reference in made if (x := reference()) is not None and id(x) not in known)
    found += [("unlisted", x, x.trainable) for x in unlisted]
    every = {f"{at}/{name}": variable for at, (name, variable, _) in enumerate(found)}
    flags = (trainable for *_, trainable in found)
    return every, {name: x for (name, x), flag in zip(every.items(), flags, strict=True) if flag}
