"""`train.init_from`: the weights of another run, once they are known to mean the same here."""

import logging

import numpy as np

from heptrkx.errors import InputError
from heptrkx.runs.folder import RunFolder
from heptrkx.runs.manifest import Manifest

log = logging.getLogger(__name__)


def initial_weights(source: str, manifest: Manifest) -> dict[str, np.ndarray]:
    folder = RunFolder(source)
    try:
        theirs, checkpoint = folder.manifest(), folder.checkpoints.chosen("latest")
    except InputError as error:
        raise InputError(f"train.init_from: {error}") from None
    there, here = (
        {f"model.{k}": v for k, v in each.config.model if k != "dropout"} | each.signature._asdict()
        for each in (theirs, manifest)
    )
    if changes := [
        f"{k} is {there[k]} there and {here[k]} here" for k in here if here[k] != there[k]
    ]:
        raise InputError(f"train.init_from: {source} holds another model: {'; '.join(changes)}")
    log.info("starting from the weights of step %d of %s", checkpoint.step, source)
    return checkpoint.weights
