import os

import pytest

import heptrkx
from heptrkx.environment import horovod_gpu, horovod_install
from heptrkx.environment.accelerators import check_gpu
from heptrkx.system import probes
from tests.support import launch


@pytest.mark.slow
def test_doctor_finds_the_real_stack_and_flags_a_gpu_that_tensorflow_misses(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: A card (UUID: 1)'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = heptrkx.doctor()
    gpu = result["checks"].pop("gpu")
    assert result["can_train"]
    assert {check["status"] for check in result["checks"].values()} == {"ok"}
    assert "MPI and Gloo" in result["checks"]["horovod"]["detail"]
    assert gpu["status"] == "broken"
    assert "nvidia-smi lists 1, but TensorFlow sees none" in gpu["detail"]
    assert "CUDA_VISIBLE_DEVICES" in gpu["remedy"]


@pytest.mark.parametrize(
    ("driver", "cuda", "cause"),
    [
        ("550.1", False, "no GPU support"),
        ("470.1", True, "series 470"),
        ("550.1", True, "CUDA libraries are"),
    ],
)
def test_doctor_names_the_cause_of_an_unseen_gpu(tmp_path, monkeypatch, driver, cuda, cause):
    script = f"#!/bin/sh\nif [ $1 = -L ]; then echo 'GPU 0: A card'; else echo {driver}; fi\n"
    (tmp_path / "nvidia-smi").write_text(script)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    check = check_gpu({"gpus": 0, "cuda": cuda})
    assert check.status == "broken" and cause in check.detail


@pytest.mark.slow
def test_nccl_replaces_a_horovod_without_it_or_says_what_is_missing(tmp_path, monkeypatch):
    assert not horovod_gpu.gpu_settings()
    monkeypatch.setattr(probes, "HOROVOD", "answer = {'version': '0.28.1', 'nccl': False}")
    monkeypatch.setenv("HOROVOD_GPU_OPERATIONS", "NCCL")
    monkeypatch.setenv("HOROVOD_CUDA_HOME", str(tmp_path))
    with pytest.raises(heptrkx.InputError, match="HOROVOD_GPU_OPERATIONS=NCCL needs the CUDA tool"):
        heptrkx.install_horovod()


@pytest.mark.slow
def test_a_working_horovod_is_left_alone():
    assert heptrkx.install_horovod()["wheel"] == "already installed"


def test_a_probe_reports_a_missing_package_and_survives_a_crash():
    assert probes.ask("import no_such_package")["error"].startswith("ModuleNotFoundError")
    assert probes.ask("import os; os.abort()") == {"error": "status -6"}


def test_a_failed_build_ends_in_its_first_error_and_not_in_compiler_output(tmp_path):
    script = (
        "echo '[ 40%] Building'; echo 'a.cc:3: error: no luck'; echo 'b.cc:9: error: more'; exit 1"
    )
    with pytest.raises(heptrkx.InputError, match=r"did not build \(a.cc:3: error: no luck\); see"):
        horovod_install._follow(["sh", "-c", script], dict(os.environ), tmp_path / "build.log")
    assert "b.cc:9" in (tmp_path / "build.log").read_text()


_WAKING = """
import horovod.tensorflow as hvd, tensorflow as tf
hvd.init()
print(sum(int(hvd.allreduce(tf.constant(1), op=hvd.Sum)) for _ in range(200)))
"""


@pytest.mark.slow
def test_a_tensor_wakes_horovods_thread():
    """If each sum waited for the next cycle, these would take ten minutes."""
    waits = {"HOROVOD_CYCLE_TIME": "3000", "HOROVOD_WAKE_TIME": "3000"}
    statuses, output = launch("horovod", ["-c", _WAKING], env=waits)
    assert not any(statuses) and "400" in output
