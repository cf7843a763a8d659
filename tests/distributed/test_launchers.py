"""The same script under torchrun and under a real Slurm."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import heptrkx
from tests.distributed import slurm
from tests.support import ROOT, flags, free_ports, losses, wait_for_step

pytestmark = [pytest.mark.extended, pytest.mark.cpu]

SCRIPT = "scripts/hvd_distributed.py"


@pytest.fixture(scope="module")
def cluster():
    with slurm.cluster() as env:
        yield env


def assert_as_one_process(line, settings, env=None):
    line += ["--json", *flags(settings)]
    done = subprocess.run(line, cwd=ROOT, env=env, capture_output=True, timeout=200, check=False)
    assert done.returncode == 0, done.stderr.decode()
    summary = json.loads(done.stdout)
    alone = heptrkx.train(None, settings | {"output.dir": summary["dir"] + "-alone"})
    assert (summary["ranks"], summary["mode"]) == (2, "horovod")
    np.testing.assert_allclose(losses(summary["dir"]), losses(alone["dir"]), rtol=1e-4)


def test_torchrun(small):
    torchrun = ["torchrun", "--nproc-per-node=2", f"--master-port={free_ports(1)[0]}"]
    assert_as_one_process([*torchrun, SCRIPT], small | {"data.store": "shared"})


def test_srun(small, cluster):
    srun = ["srun", "--nodes=2", "--ntasks=2", sys.executable]
    assert_as_one_process([*srun, SCRIPT], small | {"data.store": "shared"}, cluster)


def test_the_sbatch_example_checkpoints_and_requeues_on_slurms_warning(small, cluster, tmp_path):
    def slurm_says(*line):
        return subprocess.check_output(line, cwd=ROOT, env=cluster, text=True).strip()

    log = tmp_path / "job.log"
    sizes = ["--ntasks-per-node=1", "--cpus-per-task=1", f"--output={log}", "--parsable"]
    small |= {"train.max_steps": 10**6, "train.validate_epochs": 10**6}
    job = slurm_says("sbatch", *sizes, "scripts/train.sbatch", *flags(small))
    try:
        wait_for_step(small["output.dir"], 3)
        slurm_says("scancel", "--signal=USR1", job)
        subprocess.run(
            f"until scontrol show job {job} | grep -q Restarts=1; do sleep 0.5; done",
            shell=True,
            env=cluster,
            timeout=60,
            check=True,
        )
    finally:
        slurm_says("scancel", job)
    summary = json.loads(Path(small["output.dir"], "summary.json").read_text())
    assert (summary["stopped_by"], summary["ranks"]) == ("SIGUSR1", 2), log.read_text()
