"""An Update of a few variables, with no model."""

from types import SimpleNamespace

import numpy as np
import tensorflow as tf

from heptrkx.distributed.backend import Backend, Hardware
from heptrkx.planning.execution import Execution
from heptrkx.settings.sections import TrainSettings
from heptrkx.specs.engines import ENGINES
from heptrkx.training.update import Update


def make_update(engine, variables, **settings):
    runtime = SimpleNamespace(
        backend=Backend(Hardware("CPU", "")),
        network=SimpleNamespace(variables=variables, trainable=variables),
        execution=Execution(ENGINES[engine]),
        model=SimpleNamespace(built_in=True),
    )
    return Update(runtime, TrainSettings(**{"optimiser": "adam"} | settings))


def total(gradient, loss=1.0, weight=4.0):
    return [tf.constant([*np.multiply(gradient, weight), loss * weight, weight], tf.float32)]
