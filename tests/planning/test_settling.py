"""`plan` and `train` settle engine, device, shapes and memory alike."""

import re

import pytest

import heptrkx
from heptrkx.system import probes

pytestmark = pytest.mark.cpu


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model.name": "sage", "data.store": "memory"},
        {"model.name": "tests.user_models:Linear", "runtime.memory_budget": "2GB"},
        {"data.oversize": "split", "data.max_edges": 250, "runtime.activations": "recompute"},
    ],
)
def test_train_does_what_plan_says(small, caplog, settings):
    plan, summary = heptrkx.plan(None, 1, small | settings), heptrkx.train(None, small | settings)
    for key in ("engine", "device", "ranks", "activations", "steps"):
        assert plan[key] == summary[key]
    logged = re.search(r"about (\d+) MB of a budget of (\d+) MB", caplog.text).groups()
    assert logged == (f"{plan['peak_memory_mb']:.0f}", f"{plan['memory_budget_mb']:.0f}")


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    """As the driver lists them. No TensorFlow can use these."""
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'A, 16384'; echo 'B, 16384'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "A,B")


def test_on_a_gpu_machine_the_plan_is_for_its_gpus(small, two_gpus, monkeypatch):
    monkeypatch.setattr(probes, "TENSORFLOW", "answer = {'gpus': 2}")

    def planned(*arguments, **more):
        plan = heptrkx.plan(None, *arguments, **more)
        return plan["device"], plan["engine"], plan["ranks"], plan["memory_budget_mb"] * 1e6 / 2**30

    assert planned(1, small) == ("GPU", "xla", 2, 16)
    assert planned(8, small, local_ranks=4) == ("GPU", "xla", 8, 8)
    assert planned(1, small | {"model.name": "tests.user_models:Linear"})[1] == "tf"
    with pytest.raises(heptrkx.InputError, match=r"on a GPU.*use runtime\.engine=xla"):
        planned(1, small | {"runtime.engine": "fused"})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert planned(1, small)[:3] == ("CPU", "fused", 1)


@pytest.mark.slow
def test_a_gpu_that_tensorflow_cannot_use_is_not_planned_for(small, two_gpus, caplog):
    assert heptrkx.plan(None, 1, small)["device"] == "CPU"
    assert "nvidia-smi lists 2 GPU(s), but TensorFlow can use none" in caplog.text


def test_replicas_in_one_process_and_a_tpu_are_planned_for(small):
    one, two = (heptrkx.plan(None, 1, small | {"distributed.replicas": n}) for n in (1, 2))
    assert (one["ranks"], two["ranks"]) == (1, 2)
    assert two["peak_memory_mb"] > one["peak_memory_mb"]
    tpu = heptrkx.plan(None, 8, small | {"distributed.tpu": "local"})
    assert (tpu["device"], tpu["engine"], tpu["ranks"]) == ("TPU", "xla", 8)
    assert tpu["memory_budget_mb"] == 8 * 2**30 / 1e6
