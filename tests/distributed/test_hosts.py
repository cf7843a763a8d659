"""Training across two hosts, which are network namespaces of this machine."""

import json
import os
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


LISTENING = """
import json, os, psutil, heptrkx
from heptrkx.callback import Callback

class Listening(Callback):
    def on_step(self, *_):
        own = psutil.Process().net_connections("inet")
        found = {each.laddr.ip for each in own if each.status == "LISTEN" or not each.raddr}
        with open(os.environ["FOUND"], "w") as file:
            json.dump(sorted(found), file)

heptrkx.train(None, json.loads(os.environ["SETTINGS"]), [Listening()])
"""
ON_ONE_HOST = {
    "srun": """
        export SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_NODEID=0
        export SLURM_STEP_TASKS_PER_NODE=2 SLURM_STEP_NODELIST=host1
        SLURM_PROCID=1 SLURM_LOCALID=1 {python} &
        SLURM_PROCID=0 SLURM_LOCALID=0 {python} && wait $!
    """,
    "mpirun": "mpirun --allow-run-as-root --bind-to none -H localhost:2 -np 2 {python}",
}


@pytest.mark.parametrize("launcher", ON_ONE_HOST)
def test_the_ranks_of_one_host_listen_only_on_loopback(small, tmp_path, launcher):
    (tmp_path / "train.py").write_text(LISTENING)
    script = ON_ONE_HOST[launcher].format(
        python=shlex.join([sys.executable, f"{tmp_path}/train.py"])
    )
    env = os.environ | {"SETTINGS": json.dumps(small, default=str), "FOUND": f"{tmp_path}/found"}
    line = [*UNSHARE, "bash", "tests/distributed/two_hosts.sh", script]
    done = subprocess.run(line, cwd=ROOT, env=env, capture_output=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "found").read_text()) == ["127.0.0.1"]
