"""A run folder: whose it is, who may write it, and what it holds."""

import dataclasses
import json
import os
from contextlib import AbstractContextManager
from typing import Any

import yaml

from heptrkx.errors import InputError, TrainingError, cause_of
from heptrkx.runs.checkpoints import Checkpoints
from heptrkx.runs.manifest import Manifest
from heptrkx.settings.loading import load_config
from heptrkx.system.atomic import remove_partials, write_text
from heptrkx.system.locks import exclusive
from heptrkx.system.pretrained import pretrained_folder
from heptrkx.system.user_paths import user_path

_OURS = ("config.yaml", "metrics.jsonl", "summary.json", "checkpoints")


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.is_pretrained = (shipped := pretrained_folder(path)) is not None
        self.path = shipped or user_path(path)
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.construction = self.path / "construction.json"  # of a run that fitted one
        self.stop_file = self.path / "STOP"

    @property
    def is_run(self) -> bool:
        return (self.path / "run.json").exists()

    def manifest(self) -> Manifest:
        file = self.path / "run.json"
        if not self.is_run:
            cause = "has no run.json, so it is not a run folder"
            if self.construction.exists():
                cause = "its construction is not fitted yet; run the training command again"
            raise InputError(f"{self.path}: {cause if self.path.exists() else 'no such folder'}")
        try:
            return Manifest.from_json(json.loads(file.read_text(encoding="utf-8")))
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{file}: is damaged ({type(error).__name__}: {error})") from None

    def summary(self) -> dict[str, Any] | None:
        try:
            return json.loads((self.path / "summary.json").read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return None  # the next job writes it again

    def write_summary(self, summary: dict[str, Any]) -> None:
        try:
            write_text(self.path / "summary.json", json.dumps(summary, indent=2) + "\n")
        except OSError as error:
            raise TrainingError(f"{self.path}: cannot write: {cause_of(error)}") from None

    def locked(self) -> AbstractContextManager[None]:
        if self.is_pretrained:
            raise InputError("output.dir cannot be a pretrained model; train.init_from can")
        return exclusive(self.path, f"output.dir {self.path}")

    def claim(self, manifest: Manifest, replicas: int, has_stages: bool = False) -> Manifest:
        """Check that the folder is this run's or nobody's. Returns the manifest as it is saved,
        with whole paths and a number of graphs a step."""
        saved = self.manifest() if self.is_run else None
        data, resolved = manifest.config.data, dict[str, Any]()
        if manifest.config.batching.graphs_per_step == "auto":
            per_step = saved.config.batching.graphs_per_step if saved else replicas
            resolved["batching.graphs_per_step"] = per_step
        for key, paths in (("data.train", data.train), ("data.valid", data.valid)):
            resolved[key] = paths and list(map(os.path.abspath, paths))
        resolved["output.dir"] = str(self.path.absolute())
        manifest = dataclasses.replace(manifest, config=load_config(manifest.config, resolved))
        if saved:
            return manifest.continuing(saved, self.path)
        self.check_unused(*(() if has_stages else (self.construction.name,)))
        return manifest

    def check_unused(self, *others: str) -> None:
        """Of a folder that is not a run."""
        if found := [name for name in (*_OURS, *others) if (self.path / name).exists()]:
            raise InputError(
                f"output.dir {self.path}: holds {found[0]} but no run.json, so it belongs to "
                "something else; choose another folder"
            )

    def begin(self, manifest: Manifest) -> None:
        """Write the manifest, and clear away what earlier jobs left."""
        saved = manifest.to_json()
        try:
            write_text(self.path / "run.json", json.dumps(saved, indent=2) + "\n")
            write_text(self.path / "config.yaml", yaml.safe_dump(saved["config"], sort_keys=False))
            remove_partials(self.path)
            self.stop_file.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"output.dir {self.path}: cannot write: {cause_of(error)}") from None
