"""A run folder: whose it is, who may write it, and what it holds. No TensorFlow."""

import dataclasses
import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from filelock import FileLock, Timeout

from heptrkx.system.atomic import PARTIAL, write_text
from heptrkx.loading.selection import Selection
from heptrkx.system.cache import digest
from heptrkx.settings.sections import Config
from heptrkx.settings.loading import flatten, load_config
from heptrkx.tasks.nodes import NodeTargets
from heptrkx.errors import InputError, TrainingError
from heptrkx.graph import Coordinates, Inputs
from heptrkx.runs.checkpoints import Checkpoints

log = logging.getLogger(__name__)

FORMAT, VERSION = "heptrkx-run", 1
ENDING = ("train.epochs", "train.max_steps", "train.patience")  # may change on resuming

# Settings that affect the result. Data counts by its content, so the keys that locate it do not.
_RESULT = (
    "model.",
    "train.",
    "data.",
    "sampling.",
    "batching.graphs_per_step",
    "runtime.precision",
)
_NOT_RESULT = (
    *("train.time_limit", "train.validate_epochs", "data.train", "data.valid"),
    *("data.attributes", "data.edge_feature_layout", "data.skip_bad"),
    *("data.store", "data.feature_store", "data.shared_dir"),
)
_OURS = ("config.yaml", "metrics.jsonl", "summary.json", "checkpoints")


@dataclasses.dataclass(frozen=True)
class Record:
    """What run.json says a run is."""

    config: Config
    inputs: Inputs
    data: dict[str, str]  # fingerprints of the training and validation events
    data_coordinates: Coordinates | None  # as the training files declared them
    node_targets: NodeTargets | None

    @classmethod
    def of(cls, config: Config, selection: Selection) -> "Record":
        train = selection.train.dataset
        offered = np.union1d(selection.kept, selection.dropped)
        data = {
            "data.train": train.fingerprint(offered),
            "data.valid": selection.valid.fingerprint(selection.valid_events),
        }
        return cls(config, selection.inputs, data, train.coordinates, selection.train.task.nodes)

    def identity(self) -> dict[str, Any]:
        """What fixes the result. Defaults are left out, so a new setting renames no run."""
        defaults = flatten(Config().model_dump())
        settings = {
            key: value
            for key, value in flatten(self.config.model_dump()).items()
            if key.startswith(_RESULT) and key not in _NOT_RESULT and value != defaults[key]
        }
        return settings | self.data | {"data.coordinates": str(self.inputs.coordinates)}

    def folder(self) -> Path:
        default = f"runs/{self.config._name}-{digest(self.identity())[:8]}"
        return Path(self.config.output.dir or default)


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.metrics = self.path / "metrics.jsonl"
        self.stop_file = self.path / "STOP"

    @property
    def is_run(self) -> bool:
        return (self.path / "run.json").exists()

    def record(self) -> Record:
        file = self.path / "run.json"
        if not self.is_run:
            cause = "has no run.json, so it is not a run folder"
            raise InputError(f"{self.path}: {cause if self.path.exists() else 'no such folder'}")
        try:
            saved = json.loads(file.read_text(encoding="utf-8"))
            if saved["version"] > VERSION:
                raise InputError(
                    f"run format {saved['version']} is newer than this heptrkx reads "
                    f"({VERSION}); upgrade heptrkx"
                )
            used, declared = (
                saved[key] and Coordinates(**saved[key])
                for key in ("coordinates", "data_coordinates")
            )
            inputs = Inputs(saved["node_features"], saved["edge_features"], used)
            targets = None
            if node_task := saved.get("node_task"):
                inputs = inputs._replace(classes=node_task.pop("classes"))
                targets = NodeTargets(**node_task)
            return Record(load_config(saved["config"]), inputs, saved["data"], declared, targets)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{file}: is damaged ({type(error).__name__}: {error})") from None

    def summary(self) -> dict[str, Any] | None:
        try:
            return json.loads((self.path / "summary.json").read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return None  # the next job writes it again

    def lines(self) -> Iterator[dict[str, Any]]:
        """Of metrics.jsonl, up to any that a crash tore or a running job is writing."""
        with suppress(FileNotFoundError, ValueError), self.metrics.open("rb") as file:
            yield from map(json.loads, file)

    def write_summary(self, summary: dict[str, Any]) -> None:
        try:
            write_text(self.path / "summary.json", json.dumps(summary, indent=2) + "\n")
        except OSError as error:
            raise TrainingError(f"{self.path}: cannot write: {error.strerror}") from None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other jobs out. The system drops the lock of a job that is killed."""
        with ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                (self.path / ".lock").touch()
            except OSError as error:
                raise InputError(
                    f"output.dir {self.path}: cannot write: {error.strerror}"
                ) from None
            try:
                stack.enter_context(
                    FileLock(self.path / ".lock", timeout=0, fallback_to_soft=False)
                )
            except Timeout:
                raise InputError(f"output.dir {self.path}: another job is writing it") from None
            except (OSError, NotImplementedError):
                log.warning("%s has no file locks: never run two jobs in it at once", self.path)
            yield

    def claim(self, record: Record, replicas: int) -> Record:
        """Check that the folder is this run's or nobody's, and settle `graphs_per_step`."""
        per_step = record.config.batching.graphs_per_step
        saved = self.record() if self.is_run else None
        if per_step == "auto":
            per_step = saved.config.batching.graphs_per_step if saved else replicas
        data = record.config.data
        resolved = {"batching.graphs_per_step": per_step, "output.dir": str(self.path.absolute())}
        for key, paths in (("data.train", data.train), ("data.valid", data.valid)):
            resolved[key] = paths and list(map(os.path.abspath, paths))  # type: ignore[assignment]
        record = dataclasses.replace(record, config=load_config(record.config, resolved))
        if saved:
            self._check_same(saved, record)
        elif found := [name for name in _OURS if (self.path / name).exists()]:
            raise InputError(
                f"output.dir {self.path}: holds {found[0]} but no run.json, so it belongs to "
                "something else; choose another folder"
            )
        return record

    def write_record(self, record: Record) -> None:
        used, declared = (
            value and dataclasses.asdict(value)
            for value in (record.inputs.coordinates, record.data_coordinates)
        )
        settings = record.config.model_dump()
        saved = {
            "format": FORMAT,
            "version": VERSION,
            "node_features": record.inputs.node_features,
            "edge_features": record.inputs.edge_features,
            "coordinates": used,
            "data_coordinates": declared,
            "data": record.data,
            "config": settings,
        }
        if record.node_targets:
            classes = {"classes": record.inputs.classes}
            saved["node_task"] = classes | dataclasses.asdict(record.node_targets)
        try:
            write_text(self.path / "run.json", json.dumps(saved, indent=2) + "\n")
            write_text(self.path / "config.yaml", yaml.safe_dump(settings, sort_keys=False))
            for leftover in (*self.path.rglob(f".*{PARTIAL}"), self.stop_file):
                leftover.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"output.dir {self.path}: cannot write: {error.strerror}") from None

    def _check_same(self, saved: Record, record: Record) -> None:
        old, new = saved.identity(), record.identity()
        was, now = (flatten(each.config.model_dump()) for each in (saved, record))
        changes = {
            key: f"{key} holds other events"
            if key in saved.data
            else f"{key} was {was[key]}, now {now[key]}"
            for key in sorted(old.keys() | new.keys())
            if old.get(key) != new.get(key)
        }
        if refused := [change for key, change in changes.items() if key not in ENDING]:
            raise InputError(
                f"output.dir {self.path} belongs to a different run: {'; '.join(refused)}. "
                "Choose another output.dir."
            )
        for key, change in changes.items():
            follows = ": the learning rate follows the new length from here on"
            log.warning("%s%s", change, follows * (key != "train.patience"))
