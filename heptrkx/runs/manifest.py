"""What run.json says a run is, and whether a job continues that run."""

import dataclasses
import logging
from typing import Any

from heptrkx.errors import InputError
from heptrkx.event.graph import Signature
from heptrkx.runs.contract import Contract
from heptrkx.settings.data import READING
from heptrkx.settings.loading import flatten, load_config, saved_settings, with_defaults
from heptrkx.settings.sections import BuildSettings, Config
from heptrkx.specs.methods import USUAL

log = logging.getLogger(__name__)

FORMAT, VERSION = "heptrkx-run", 2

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
    *("train.time_limit", "train.validate_epochs", "train.callbacks", "data.train", "data.valid"),
    *(f"data.{key}" for key in (*READING, "skip_bad", "allow_unlike")),
    *("data.store", "data.feature_store", "data.shared_dir"),
    *("sampling.read_ahead", "sampling.evaluation"),
)
_READ_OTHERWISE = (
    "If the files are the same, they are now read more fully than when it began; CHANGELOG.md "
    "says how to go on. "
)
_LENGTH = ("train.epochs", "train.max_steps")
_ENDING = (*_LENGTH, "train.patience")  # may change on resuming


@dataclasses.dataclass(frozen=True)
class Manifest:
    config: Config
    contract: Contract
    data: dict[str, str]  # fingerprints of the training and validation graphs
    task: dict[str, Any]  # what the task fitted to the training data
    truth: dict[str, str]  # as `data`, of their particle ids and pT; empty in format 1

    def identity(self) -> dict[str, Any]:
        """What fixes the result."""
        frame = {"data.coordinates": str(self.contract.stated)}
        return result_settings(self.config) | self.data | frame

    def continuing(self, saved: "Manifest", where: str) -> "Manifest":
        """This manifest as that of the `saved` run, unless it describes another."""
        old, new = saved.identity(), self.identity()
        was, now = (flatten(each.config.model_dump()) for each in (saved, self))
        changes = {
            key: f"{key} holds other particle ids or pT"
            for key, fingerprint in saved.truth.items()
            if self.truth.get(key) != fingerprint
        }
        for key in sorted(old.keys() | new.keys()):
            if old.get(key) == new.get(key):
                continue
            setting = f"{key} was {was[key]}, now {now[key]}"
            changes[key] = f"{key} holds other events" if key in saved.data else setting
        if refused := [change for key, change in changes.items() if key not in _ENDING]:
            older = not saved.truth and changes.keys() & saved.data.keys()
            raise InputError(
                f"output.dir {where} belongs to a different run: {'; '.join(refused)}. "
                f"{_READ_OTHERWISE if older else ''}For a new run: --set output.dir=FOLDER"
            )
        for key, change in changes.items():
            effect = ": the learning rate follows the new length from here on"
            log.warning("%s%s", change, effect if key in _LENGTH else "")
        return self.with_signature(saved.contract.signature)

    def with_signature(self, signature: Signature) -> "Manifest":
        contract = dataclasses.replace(self.contract, signature=signature)
        return dataclasses.replace(self, contract=contract)

    def to_json(self) -> dict[str, Any]:
        signature, settings = self.contract.signature, self.config.model_dump()
        if build := self.contract.profile and self.contract.profile.build:
            settings["build"] = BuildSettings.from_saved(build).model_dump()
        elif self.config.build.method == "auto":
            del settings["build"]  # the graphs were made elsewhere
        saved = {
            "format": FORMAT,
            "version": VERSION,
            **self.contract.to_json(),
            "data": self.data,
            "truth": self.truth,
            "config": settings,
        }
        if self.task or signature.node_outputs:
            saved[_task_key(self.config)] = {"classes": signature.node_outputs, **self.task}
        return saved

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Manifest":
        if saved["version"] > VERSION:
            raise InputError(
                f"run format {saved['version']} is newer than this heptrkx reads "
                f"({VERSION}); upgrade heptrkx"
            )
        config = with_defaults(load_config(saved_settings(saved["config"])))
        task = dict(saved.get(_task_key(config), {}))
        contract = Contract.from_json(saved, task.pop("classes", 0))
        return cls(config, contract, saved["data"], task, saved.get("truth", {}))


def result_settings(config: Config) -> dict[str, Any]:
    """Those that affect the result. Defaults are left out, so a new setting renames no run."""
    defaults = flatten(Config().model_dump()) | USUAL
    return {
        key: value
        for key, value in flatten(config.model_dump()).items()
        if key.startswith(_RESULT) and key not in _NOT_RESULT and value != defaults[key]
    }


def changed_build_settings(build: BuildSettings) -> dict[str, Any]:
    usual = BuildSettings.from_saved({})
    return {key: value for key, value in build if value != getattr(usual, key)}


def _task_key(config: Config) -> str:
    return f"{config.model.task}_task"
