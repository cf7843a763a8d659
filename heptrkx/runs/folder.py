"""A run folder: whose it is, who may write it, and what it holds."""

import dataclasses
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from heptrkx.errors import InputError, TrainingError, cause_of, writing_to
from heptrkx.runs.checkpoints import Checkpoints
from heptrkx.runs.manifest import Manifest
from heptrkx.runs.remote_folder import RemoteFolder
from heptrkx.settings.loading import flatten, load_config
from heptrkx.settings.recipe import open_keys
from heptrkx.system.atomic import remove_partials, replacing, write_text
from heptrkx.system.locks import exclusive
from heptrkx.system.object_store import is_url
from heptrkx.system.pretrained import pretrained_folder
from heptrkx.system.stop_requests import watch
from heptrkx.system.user_paths import absolute, resolved

_STOP, _TRAINED_ON = "STOP", "trained_on.npy"
_OURS = ("config.yaml", "metrics.jsonl", "summary.json", "checkpoints")


class RunFolder:
    """`path` is always local. `name` is what the user knows it by, which may be a URL."""

    def __init__(self, path: str | os.PathLike[str], writes: bool = False) -> None:
        """A folder in an object store is fetched now, or once it is locked if this `writes`."""
        self.is_pretrained = (shipped := pretrained_folder(path)) is not None
        given = str(shipped) if shipped else resolved(path)
        self._remote = RemoteFolder(given, writes) if is_url(given) else None
        self.path = self._remote.path if self._remote else Path(given)
        self.name = str(self._remote.remote if self._remote else self.path)
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.metrics = self.path / "metrics.jsonl"
        self.times = self.path / "times.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.construction = self.path / "construction.json"  # of a run that fitted one
        self.detector = self.path / "detector.json"  # likewise, for the track fit
        self._writes, self._outer, self._is_still_ours = writes, self, lambda: True
        if self._remote and not writes:
            self._remote.pull()

    def inner(self, name: str) -> "RunFolder":
        """The folder of a stage, which is uploaded and stopped with this one."""
        folder = RunFolder(self.path / name)
        folder.name, folder._outer = f"{self.name}/{name}", self
        return folder

    @property
    def is_stage(self) -> bool:
        return self._outer is not self

    @property
    def is_run(self) -> bool:
        return (self.path / "run.json").exists()

    @property
    def has_checkpoints(self) -> bool:
        return any((self.path / "checkpoints").glob("*.npz"))

    def trained_on(self) -> np.ndarray | None:
        """The digests of its training events, which runs of earlier releases do not keep."""
        try:
            return np.load(self.path / _TRAINED_ON, allow_pickle=False)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{self.name}/{_TRAINED_ON}: is damaged ({error})") from None

    def manifest(self) -> Manifest:
        file = self.path / "run.json"
        if not self.is_run:
            cause = "has no run.json, so it is not a run folder"
            if self.construction.exists():
                cause = "its construction is not fitted yet; run the training command again"
            exists = any(self.path.glob("[!.]*")) if self._remote else self.path.exists()
            raise InputError(f"{self.name}: {cause if exists else 'no such folder'}")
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
            raise TrainingError(f"{self.name}: cannot write: {cause_of(error)}") from None
        self.upload()

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self.is_pretrained:
            raise InputError("output.dir cannot be a pretrained model; train.init_from can")
        with exclusive(self.path, f"output.dir {self.name}") as self._is_still_ours:
            if self._remote:
                self._remote.pull()
            yield

    def check_lease(self) -> None:
        if not self._is_still_ours():
            raise TrainingError(
                f"output.dir {self.name}: this job no longer holds it. Another took it while this "
                "one was suspended, or the folder was moved or removed."
            )

    def upload(self, may_wait: bool = False) -> None:
        """Bring a folder in an object store up to date. If it `may_wait`, not at any price."""
        if remote := self._outer._remote:
            try:
                remote.push(may_wait)
            except InputError as error:
                raise TrainingError(f"{error}. Earlier checkpoints there are whole.") from None

    def fetch_stores(self) -> None:
        """For a reader that needs the graphs of a run from raw hits."""
        if self._remote and not self._writes:
            self._remote.pull(stores=True)

    def watch_for_stop_file(self) -> None:
        """Remove one that an earlier job left, and stop this job when there is a new one."""
        (path := self.path / _STOP).unlink(missing_ok=True)
        if remote := self._remote:
            (remote.remote / _STOP).remove()
        watch("the stop file", lambda: remote.has_stop_file(_STOP) if remote else path.exists())

    def claim(self, manifest: Manifest, has_stages: bool = False) -> Manifest:
        """Check that the folder is this run's, or holds no training. Returns the manifest with
        whole paths, and with the recipe that the run began with wherever it leaves that open."""
        has_begun = self.has_checkpoints or (self.construction.exists() and not has_stages)
        saved = self.manifest() if self.is_run and has_begun else None
        data, whole = manifest.config.data, dict[str, Any]()
        if saved:
            theirs = flatten(saved.config.model_dump())
            whole = {key: theirs[key] for key in open_keys(manifest.config)}
        for key, paths in (("data.train", data.train), ("data.valid", data.valid)):
            whole[key] = paths and list(map(absolute, paths))
        whole["output.dir"] = absolute(self.name)
        manifest = dataclasses.replace(manifest, config=load_config(manifest.config, whole))
        if saved:
            return manifest.continuing(saved, self.name)
        if not self.is_run:
            self.check_unused(*(() if has_stages else (self.construction.name,)))
        return manifest

    def remove(self, *names: str) -> None:
        """Remove these files and folders of the run, from an object store too."""
        with writing_to(f"output.dir {self.name}"):
            for path in (self.path / name for name in names):
                for file in (
                    list(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
                ):
                    file.unlink(missing_ok=True)
            self.upload_first_files()
            for folder in filter(Path.is_dir, (self.path / name for name in names)):
                shutil.rmtree(folder)

    def check_unused(self, *others: str) -> None:
        """Of a folder that is not a run."""
        if found := [name for name in (*_OURS, *others) if (self.path / name).exists()]:
            raise InputError(
                f"output.dir {self.name}: holds {found[0]} but no run.json, so it belongs to "
                "something else; choose another folder"
            )

    def begin(self, manifest: Manifest, trained_on: np.ndarray | None = None) -> None:
        """Write the manifest, and clear away what earlier jobs left."""
        saved = manifest.to_json()
        with writing_to(f"output.dir {self.name}"):
            write_text(self.path / "run.json", json.dumps(saved, indent=2) + "\n")
            write_text(self.path / "config.yaml", yaml.safe_dump(saved["config"], sort_keys=False))
            if trained_on is not None:
                with replacing(self.path / _TRAINED_ON) as partial, partial.open("wb") as file:
                    np.save(file, trained_on)
            remove_partials(self.path)
            if not (self.is_stage or self.construction.exists()):  # those have watched all along
                self.watch_for_stop_file()
        self.upload_first_files()

    def upload_first_files(self) -> None:
        """Before training has begun, a store that cannot be written is a fault of the set-up."""
        if remote := self._outer._remote:
            remote.push(may_wait=False)
