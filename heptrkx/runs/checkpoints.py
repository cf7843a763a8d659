"""Checkpoints: npz files of plain arrays, written atomically."""

import json
import logging
import re
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.errors import InputError, TrainingError, cause_of
from heptrkx.system.atomic import replacing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on. The order of graphs follows from the step."""

    step: int
    weights: dict[str, np.ndarray]
    optimiser: dict[str, np.ndarray]
    progress: dict[str, Any] = field(default_factory=dict)  # such as the best validation so far


class Checkpoints:
    """A run's `checkpoints/` folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        self._write(checkpoint, self._folder / f"step-{checkpoint.step:09d}.npz")
        # Any that are later than this one were found damaged on resuming.
        earlier = [path for step, path in self._listed() if step <= checkpoint.step]
        for path in earlier[keep:]:
            path.unlink()

    def save_best(self, checkpoint: Checkpoint) -> None:
        self._write(checkpoint, self._folder / "best.npz")

    def latest(self) -> Checkpoint | None:
        """The newest that is whole, or None if none was ever written."""
        problems = []
        for _, path in self._listed():
            try:
                checkpoint = _read(path)
            except InputError as error:
                problems.append(error)
                continue
            for problem in problems:
                log.warning("%s; falling back to %s", problem, path.name)
            return checkpoint
        if problems:
            raise InputError(f"{problems[0]}, and no earlier one is whole")
        return None

    def usual(self) -> str:
        """Which serves by default: the best where train.patience ended the run, else the latest."""
        ran_out = (self._folder / "best.npz").exists() and self.chosen("latest").progress.get(
            "out_of_patience"
        )
        return "best" if ran_out else "latest"

    def chosen(self, which: str) -> Checkpoint:
        """The `latest` or the `best`, which must exist."""
        if which not in ("latest", "best"):
            raise InputError(f"checkpoint is {which!r}, but should be 'latest' or 'best'")
        if (saved := self.best() if which == "best" else self.latest()) is None:
            raise InputError(f"{self._folder.parent}: has no {which} checkpoint yet")
        return saved

    def best(self) -> Checkpoint | None:
        path = self._folder / "best.npz"
        return _read(path) if path.exists() else None

    def _listed(self) -> list[tuple[int, Path]]:
        """Newest first."""
        names = ((re.fullmatch(r"step-(\d+)\.npz", p.name), p) for p in self._folder.glob("*.npz"))
        return sorted(((int(match[1]), path) for match, path in names if match), reverse=True)

    def _write(self, checkpoint: Checkpoint, path: Path) -> None:
        arrays: dict[str, Any] = {f"weights/{k}": v for k, v in checkpoint.weights.items()}
        arrays |= {f"optimiser/{k}": v for k, v in checkpoint.optimiser.items()}
        try:
            self._folder.mkdir(exist_ok=True)
            with replacing(path) as partial, partial.open("wb") as file:
                np.savez(
                    file, step=checkpoint.step, progress=json.dumps(checkpoint.progress), **arrays
                )
        except OSError as error:
            raise TrainingError(
                f"{path}: cannot write the checkpoint: {cause_of(error)}. Earlier ones are whole."
            ) from None


def _read(path: Path) -> Checkpoint:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)  # reading each array checks its CRC
        weights, optimiser = (
            {k.removeprefix(kind): v for k, v in arrays.items() if k.startswith(kind)}
            for kind in ("weights/", "optimiser/")
        )
        return Checkpoint(
            int(arrays["step"]), weights, optimiser, json.loads(str(arrays["progress"]))
        )
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: the checkpoint is damaged ({error})") from None
