"""The original HEP.TrkX trainer's YAML, as our settings."""

import glob
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from heptrkx.errors import InputError
from heptrkx.specs.models import MODELS
from heptrkx.system.user_paths import expanded

log = logging.getLogger(__name__)

_PARAMETERS = {
    "batch_size": "batching.graphs_per_step",
    "n_iters": "model.steps",
    "learning_rate": "train.learning_rate",
    "real_weight": "train.true_edge_weight",
    "fake_weight": "train.fake_edge_weight",
    "epochs": "train.epochs",
}
_OURS = ("data", "batching", "model", "train", "runtime", "distributed", "output")
_REVERSIBLE = ("grevnet", "grevnets")
MODEL_ALIASES = ("vary2", *_REVERSIBLE)  # the original's names that `model.name` takes too


def model_settings(name: Any) -> dict[str, Any]:
    """For one of the original's model names, or one of ours."""
    if name in _REVERSIBLE:
        log.warning(
            "the original's %s cannot run as it was published, so this trains our own model of "
            "affine couplings: interaction with model.reversible",
            name,
        )
        return {"model.name": "interaction", "model.reversible": True, "model.coupling": "affine"}
    if name == "vary2":
        return {"model.name": "heptrkx"}
    if not isinstance(name, str) or name in MODELS or ":" in name:
        return {"model.name": name}
    if name != "default":
        log.warning("as in the original, the unknown model name %r means heptrkx-default", name)
    return {"model.name": "heptrkx-default"}


def translate_yaml(
    tree: dict[str, Any], path: Path, overridden: Mapping[str, Any]
) -> dict[str, Any]:
    """Dotted keys from a `gnn_training` section, then our own sections. Other trees pass."""
    if "gnn_training" not in tree:
        return tree
    ours = {key: tree[key] for key in _OURS if key in tree}
    section = _mapping(tree["gnn_training"], path, "gnn_training")
    parameters = _mapping(section.pop("parameters", {}), path, "gnn_training.parameters")
    settings = {own: parameters.pop(key) for key, own in _PARAMETERS.items() if key in parameters}
    name = section.pop("model_name", "vary2")
    if "model.name" not in overridden:
        settings |= model_settings(name)
    if files := _records(section):
        settings["data.train"] = files
    elif not any(
        "data.train" in each or "train" in (each.get("data") or ()) for each in (ours, overridden)
    ):
        raise InputError(
            f"{path}: gnn_training.tfrec_dir_local does not say where the records are. "
            "Name them: --set data.train=FOLDER"
        )
    if output := [str(section.pop(key)) for key in ("output_dir", "prod_name") if key in section]:
        settings["output.dir"] = os.path.join(*output)
    definition = tree.get("graph_definition")
    names = section.pop(
        "node_features", isinstance(definition, dict) and definition.get("node_features")
    )
    if names:
        settings["data.node_features"] = names
    section.pop("edge_features", None)  # the records hold them, and their values say what they are
    ignored = [
        *(str(key) for key in tree if key not in ("gnn_training", "graph_definition", *_OURS)),
        *(f"gnn_training.{key}" for key in section),
        *(f"gnn_training.parameters.{key}" for key in parameters),
    ]
    if ignored:
        log.warning("%s: these are for other tools, and ignored: %s", path, ", ".join(ignored))
    return settings | ours


def _records(section: dict[str, Any]) -> str | None:
    key = "tfrec_dir_local" if "tfrec_dir_local" in section else "tfrec_dir_cloud"
    folder, name = section.pop(key, None), section.pop("tfrec_name", "")
    if folder is None:
        return None
    files = os.path.join(expanded(str(folder)), str(name))
    return files if glob.glob(files) else files + "*"  # a pattern, or a prefix


def _mapping(value: Any, path: Path, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{path}: {key} must be a section of `key: value`, not {value!r}")
    return {name: item for name, item in value.items() if item is not None}  # left empty is absent
