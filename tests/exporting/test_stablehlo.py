"""The training step as StableHLO, which benchmarks/accelerator runs on a GPU."""

import numpy as np
import pytest

from benchmarks.accelerator.exported import ExportedStep
from tests.support import launch

pytestmark = [pytest.mark.extended, pytest.mark.cpu]


def test_jax_runs_it_to_the_trainers_results_without_tensorflow(real_data, tmp_path):
    export = ["-m", "benchmarks.accelerator.export", real_data / "trackml-1gev", tmp_path / "steps"]
    statuses, output = launch(None, [*export, "--no-large", "--models", "interaction"])
    assert statuses == [0], output
    (tmp_path / "tensorflow.py").write_text("raise ImportError('not on this machine')")

    def run(*peers):
        arguments = ["-m", "benchmarks.accelerator", tmp_path / "steps", "--device", "cpu"]
        arguments += ["--seconds", "0.1", "--peers", *peers]
        return launch(None, arguments, env={"PYTHONPATH": str(tmp_path)})

    statuses, output = run("PyG, factored")
    assert statuses == [0] and "ours, through JAX" in output and "PyG, factored" in output, output

    (folder,) = (tmp_path / "steps").iterdir()
    step = ExportedStep.load(folder)
    step.steps["gradient"] *= np.float32(1.01)
    step.save(folder)
    statuses, output = run()
    assert statuses == [1] and "differ from the CPU's results: ours" in output
