"""`train.init_from`: the weights of another run, once they are known to mean the same here."""

import logging

import numpy as np

from heptrkx.errors import InputError
from heptrkx.runs.folder import Record, RunFolder

log = logging.getLogger(__name__)


def initial_weights(source: str, record: Record) -> dict[str, np.ndarray]:
    folder = RunFolder(source)
    try:
        theirs, checkpoint = folder.record(), folder.checkpoints.latest()
    except InputError as error:
        raise InputError(f"train.init_from: {error}") from None
    if checkpoint is None:
        raise InputError(f"train.init_from: {source} has no checkpoint yet")
    there, here = (
        {f"model.{k}": v for k, v in each.config.model if k != "dropout"} | each.inputs._asdict()
        for each in (theirs, record)
    )
    if changes := [
        f"{k} is {there[k]} there and {here[k]} here" for k in here if here[k] != there[k]
    ]:
        raise InputError(f"train.init_from: {source} holds another model: {'; '.join(changes)}")
    log.info("starting from the weights of step %d of %s", checkpoint.step, source)
    return checkpoint.weights
