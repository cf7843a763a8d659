"""The original HEP.TrkX trainer's YAML, as our settings."""

import glob
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from heptrkx.errors import InputError
from heptrkx.settings.sections import Config
from heptrkx.specs.models import MODELS
from heptrkx.system.object_store import is_url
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
_OURS = tuple(Config.model_fields)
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
    on_tpu = _names_a_tpu(ours, overridden)
    if files := _records(section, on_tpu):
        settings["data.train"] = files
    elif not any(
        "data.train" in each or "train" in (each.get("data") or ()) for each in (ours, overridden)
    ):
        raise InputError(
            f"{path}: gnn_training.tfrec_dir_local does not say where the records are. "
            "Name them: --set data.train=FOLDER"
        )
    folder = _local_or_cloud(section, "output_dir", "tpu_output_dir", on_tpu)
    if output := [
        str(part) for part in (folder, section.pop("prod_name", None)) if part is not None
    ]:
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


def _names_a_tpu(ours: Mapping[str, Any], overridden: Mapping[str, Any]) -> bool:
    given = dict(overridden)
    for name, section in ours.items():
        if isinstance(section, Mapping):
            given = {f"{name}.{key}": value for key, value in section.items()} | given
    kinds = given.get("runtime.device"), given.get("distributed.mode")
    return bool(given.get("distributed.tpu")) or "tpu" in kinds


def _local_or_cloud(section: dict[str, Any], local: str, cloud: str, on_tpu: bool) -> Any:
    """As in the original, a TPU prefers the cloud's. A bare `gs://` is its placeholder for none."""
    keys = (cloud, local) if on_tpu else (local, cloud)
    found = [(key, section.pop(key)) for key in keys if key in section]
    found = [(key, value) for key, value in found if not str(value).endswith("://")]
    if found[1:]:
        log.info("gnn_training.%s is used, and not %s", found[0][0], found[1][0])
    return found[0][1] if found else None


def _records(section: dict[str, Any], on_tpu: bool) -> str | None:
    folder = _local_or_cloud(section, "tfrec_dir_local", "tfrec_dir_cloud", on_tpu)
    name = section.pop("tfrec_name", "")
    if folder is None:
        return None
    files = os.path.join(expanded(str(folder)), str(name))
    is_whole = (glob.has_magic(files) or not name) if is_url(files) else glob.glob(files)
    return files if is_whole else files + "*"  # a pattern, or a prefix


def _mapping(value: Any, path: Path, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{path}: {key} must be a section of `key: value`, not {value!r}")
    return {name: item for name, item in value.items() if item is not None}  # left empty is absent
