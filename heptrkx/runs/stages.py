"""What a run from raw hits keeps of its construction.

construction.json holds the layers and the windows. Each pass's filter is a run folder of its own
under stages/, and stages/train.h5 holds the graphs that the network trains on.
"""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.construction.triplets.kernel import Layers
from heptrkx.construction.triplets.method import TripletConstruction
from heptrkx.errors import InputError, cause_of
from heptrkx.runs.folder import RunFolder
from heptrkx.settings.sections import BuildSettings
from heptrkx.system.atomic import write_text

FORMAT, VERSION = "heptrkx-construction", 1
FILTERS = ("filter", "second_filter")  # by pass


class Stages:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.path = folder, folder.path / "stages"
        self.filters = [RunFolder(self.path / name) for name in FILTERS]

    def graphs(self, key: str) -> Path:
        """The store of `data.train` or of `data.valid`."""
        return self.path / f"{key.removeprefix('data.')}.h5"

    def examples(self, at: int, split: str) -> Path:
        """The store that the filter of pass `at`, from 0, is trained or validated on."""
        return self.path / f"{FILTERS[at]}_{split}.h5"

    def begin(self, construction: TripletConstruction, identity: Mapping[str, Any]) -> None:
        saved = {"format": FORMAT, "version": VERSION, "identity": identity}
        saved |= {"build": construction.settings.model_dump(), **construction.to_json()}
        try:
            self.path.mkdir(exist_ok=True)
            write_text(self.folder.construction, json.dumps(saved) + "\n")
        except OSError as error:
            raise InputError(f"{self.folder.path}: cannot write: {cause_of(error)}") from None

    def resume(self, identity: Mapping[str, Any]) -> TripletConstruction | None:
        """As far as it has been fitted, unless the folder is another run's."""
        where, remedy = f"output.dir {self.folder.path}", "For a new run: --set output.dir=FOLDER"
        if not self.folder.construction.exists():
            if self.folder.is_run:
                raise InputError(f"{where} belongs to a run that fitted no construction. {remedy}")
            self.folder.check_unused(self.path.name)
            return None
        construction, old = self.read()
        new = json.loads(json.dumps(identity))
        changes = [
            f"{key} holds other events"
            if key in ("data.train", "data.valid")
            else f"{key} was {old.get(key, 'its default')}, now {new.get(key, 'its default')}"
            for key in sorted(old.keys() | new.keys())
            if old.get(key) != new.get(key)
        ]
        if changes:
            raise InputError(f"{where} belongs to a different run: {'; '.join(changes)}. {remedy}")
        return construction

    def fitted(self) -> TripletConstruction:
        """With every pass's filter."""
        construction = self.read()[0]
        if (count := len(construction.filters)) < len(construction.windows):
            raise InputError(f"{self.filters[count].path}: is missing or unfinished")
        return construction

    def read(self) -> tuple[TripletConstruction, dict[str, Any]]:
        """As far as it has been fitted, and the identity that it was begun with."""
        file = self.folder.construction
        try:
            saved = json.loads(file.read_text(encoding="utf-8"))
            if saved["version"] > VERSION:
                raise InputError(f"{file}: is newer than this heptrkx reads; upgrade heptrkx")
            construction = TripletConstruction.from_json(saved, BuildSettings(**saved["build"]))
            identity = saved["identity"]
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{file}: is damaged ({type(error).__name__}: {error})") from None
        filters = []
        for folder in self.filters[: len(construction.windows)]:
            if not (summary := folder.summary()) or not summary["finished"]:
                break
            filters.append(filter_layers(folder.checkpoints.chosen("latest").weights))
        return dataclasses.replace(construction, filters=filters), identity


def filter_layers(weights: Mapping[str, np.ndarray]) -> Layers:
    """From the weights of models/perceptron.py."""
    return [
        (weights[f"{block}/w{at}"], weights[f"{block}/b{at}"])
        for block in ("first", "second")
        for at in (1, 2)
    ]
