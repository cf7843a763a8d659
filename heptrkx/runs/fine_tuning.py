"""`train.init_from`: the weights of another run, once they are known to mean the same here."""

import logging

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.errors import InputError, about
from heptrkx.event.graph import Signature
from heptrkx.runs.folder import RunFolder
from heptrkx.runs.manifest import Manifest
from heptrkx.settings.sections import Config

log = logging.getLogger(__name__)

_FREE = ("dropout", "directed", "inputs")  # the model's settings that may differ


def fine_tuning(
    source: str, manifest: Manifest, train: Dataset
) -> tuple[Manifest, dict[str, np.ndarray]]:
    """The manifest of the new run, reading its data as that model must, and the first weights."""
    with about("train.init_from"):
        folder = RunFolder(source)
        theirs = folder.manifest()
        checkpoint = folder.checkpoints.chosen(folder.checkpoints.usual())
        manifest = manifest.with_signature(_inherited(theirs.contract.signature, manifest, train))
        check_same_model(source, _facts(theirs), _facts(manifest))
        data = manifest.config.data
        insisted = data.coordinates != "auto" or data.units.length is not None
        theirs.contract.admit_for_fine_tuning(train, manifest.contract, insisted)
    log.info("starting from the weights of step %d of %s", checkpoint.step, source)
    return manifest, checkpoint.weights


def check_same_model(source: str, there: dict[str, object], here: dict[str, object]) -> None:
    changes = [f"{k} is {there[k]} there and {here[k]} here" for k in here if here[k] != there[k]]
    if changes:
        raise InputError(f"{source} holds another model: {'; '.join(changes)}")


def model_facts(config: Config) -> dict[str, object]:
    return {f"model.{key}": value for key, value in config.model if key not in _FREE}


def _inherited(theirs: Signature, manifest: Manifest, train: Dataset) -> Signature:
    """A model of format 1 took its input as it came, even what a new one would tidy."""
    own = manifest.contract.signature._replace(geometry=theirs.geometry)
    if theirs.standard_units:
        return own
    own = own._replace(standard_units=False)
    if theirs.coordinates is None and manifest.contract.stated is None:
        own = own._replace(coordinates=None, odd_edge_features=())
    if manifest.config.data.edge_features and theirs.edge_features == train.edge_features:
        own = own._replace(edge_features=theirs.edge_features)
    return own


def _facts(manifest: Manifest) -> dict[str, object]:
    signature = manifest.contract.signature
    return model_facts(manifest.config) | {
        "the number of node features": signature.node_features,
        "the number of edge features": signature.edge_features,
        "the number of outputs a node": signature.node_outputs,
        "having coordinates": signature.coordinates is not None,
    }
