"""The original HEP.TrkX trainer's YAML, as our settings."""

import glob
import logging
import os
from pathlib import Path
from typing import Any

from heptrkx.errors import InputError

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


def model_name(name: Any) -> Any:
    return "heptrkx" if name == "vary2" else name


def translate_yaml(tree: dict[str, Any], path: Path) -> dict[str, Any]:
    """Dotted keys from a `gnn_training` section, then our own sections. Other trees pass."""
    if "gnn_training" not in tree:
        return tree
    section = _mapping(tree["gnn_training"], path, "gnn_training")
    parameters = _mapping(section.pop("parameters", None) or {}, path, "gnn_training.parameters")
    settings = {ours: parameters.pop(key) for key, ours in _PARAMETERS.items() if key in parameters}
    settings["model.name"] = model_name(section.pop("model_name", "vary2"))
    folder, name = section.pop("tfrec_dir_local", None), section.pop("tfrec_name", "")
    if folder is None:
        raise InputError(f"{path}: gnn_training.tfrec_dir_local must say where the records are")
    files = os.path.join(os.path.expanduser(str(folder)), str(name))
    settings["data.train"] = files if glob.glob(files) else files + "*"  # a pattern, or a prefix
    if output := [str(section.pop(key)) for key in ("output_dir", "prod_name") if key in section]:
        settings["output.dir"] = os.path.join(*output)
    ignored = [
        *(str(key) for key in tree if key not in ("gnn_training", *_OURS)),
        *(f"gnn_training.{key}" for key in section),
        *(f"gnn_training.parameters.{key}" for key in parameters),
    ]
    if ignored:
        log.warning("%s: these are for other tools, and ignored: %s", path, ", ".join(ignored))
    return settings | {key: tree[key] for key in _OURS if key in tree}


def _mapping(value: Any, path: Path, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{path}: {key} must be a section of `key: value`, not {value!r}")
    return dict(value)
