"""A training step as StableHLO, with its inputs and with what the CPU makes of them."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

CHECKED_STEPS = 3


class ExportedStep(NamedTuple):
    """The module takes the batch, the factors and the variables. It returns the gradient's flat
    vector, the update's figures, and then the changed variables."""

    module: str
    # model, data, precision, activations, nodes, edges, shape, planned_bytes, learning_rate
    # and clip_norm
    facts: dict[str, Any]
    batch: dict[str, np.ndarray]
    variables: dict[str, np.ndarray]  # in the module's order
    # factors [CHECKED_STEPS, 4]; and of the CPU, losses [CHECKED_STEPS] and the first gradient.
    steps: dict[str, np.ndarray]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "step.mlir").write_text(self.module)
        (folder / "facts.json").write_text(json.dumps(self.facts))
        for name in self._fields[2:]:
            np.savez_compressed(folder / f"{name}.npz", **getattr(self, name))

    @classmethod
    def load(cls, folder: Path) -> "ExportedStep":
        facts = json.loads((folder / "facts.json").read_text())
        arrays = (dict(np.load(folder / f"{name}.npz")) for name in cls._fields[2:])
        return cls((folder / "step.mlir").read_text(), facts, *arrays)


def folders_in(folder: Path) -> list[Path]:
    if not (found := sorted(path.parent for path in folder.glob("*/step.mlir"))):
        raise SystemExit(
            f"{folder} has no exported step. On a machine with TensorFlow: "
            f"python -m benchmarks.accelerator.export DATA {folder}"
        )
    return found
