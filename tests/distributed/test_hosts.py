"""Training across two hosts, which are network namespaces of this machine."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pytest

import heptrkx
from tests.support import ROOT, flags, losses, needs

pytestmark = [pytest.mark.extended, pytest.mark.cpu]

UNSHARE = ["unshare", "--user", "--map-root-user", "--net", "--uts", "--mount"]
SAMPLED = {"sampling.fanout": [3, 3], "sampling.batch_size": 100}


@pytest.fixture(autouse=True)
def namespaces():
    probe = "PATH=$PATH:/usr/sbin:/sbin ip link add wire1 type veth peer name wire2"
    works = subprocess.run(f"{shlex.join(UNSHARE)} sh -c '{probe}'", shell=True, check=False)
    needs(works.returncode == 0, "user namespaces and iproute2")


def on_two_hosts(script, settings, tmp_path):
    """Runs `script` with the training command for {train}, and compares with one process."""
    train = shlex.join([sys.executable, "-m", "heptrkx", "train", "--json", *flags(settings)])
    line = [*UNSHARE, "bash", "tests/distributed/two_hosts.sh", script.format(train=train)]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    alone = heptrkx.train(None, settings | {"data.store": "disk", "output.dir": tmp_path / "alone"})
    assert (summary["ranks"], summary["hosts"], summary["mode"]) == (2, 2, "horovod")
    np.testing.assert_allclose(losses(summary["dir"]), losses(alone["dir"]), rtol=1e-4)
    assert summary["valid"]["loss"] == pytest.approx(alone["valid"]["loss"], rel=1e-4)
    assert "warning" not in done.stderr


def test_horovod_over_mpi_with_a_sharded_store(small, tmp_path):
    mpirun = 'mpirun --allow-run-as-root --bind-to none --mca plm_rsh_agent "$ON_SECOND"'
    script = mpirun + " -H 10.77.0.1,10.77.0.2 -np 2 {train}"
    on_two_hosts(script, small | SAMPLED | {"data.store": "sharded"}, tmp_path)


def test_slurms_environment_with_a_shared_store_on_each_host(small, tmp_path):
    script = """
        export SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=0
        export SLURM_STEP_TASKS_PER_NODE='1(x2)' SLURM_STEP_NODELIST='host[1-2]'
        train() {{ {train}; }}
        export TRAIN=$(declare -f train)
        SLURM_PROCID=1 SLURM_NODEID=1 "$ON_SECOND" host2 'eval "$TRAIN"; train' &
        SLURM_PROCID=0 SLURM_NODEID=0 train && wait $!
    """
    on_two_hosts(script, small | {"data.store": "shared"}, tmp_path)
