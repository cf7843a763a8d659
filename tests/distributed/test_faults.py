"""Real signals, kills, stalls and full disks."""

import json
import os
import re
import shlex
import signal
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest

import heptrkx
from heptrkx.runs.folder import RunFolder
from tests.campaign import campaign
from tests.support import (
    flags,
    last_checkpoint,
    launch,
    losses,
    metrics,
    needs,
    running,
    started,
    wait_for_step,
)

pytestmark = [pytest.mark.slow, pytest.mark.cpu]

EXTENDED = pytest.mark.extended  # each takes half a minute
ENDLESS = {"train.max_steps": 10**6, "train.schedule": "constant", "output.checkpoint_steps": 10**6}


@pytest.mark.extended
def test_a_short_fault_campaign(tmp_path):
    assert len(campaign(tmp_path, kills=4)["kills"]) == 4


@pytest.fixture
def in_memory():
    """A folder that no busy disk can slow: mpirun leaves its ranks one second to save."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield folder


@pytest.mark.parametrize(
    ("launcher", "target", "name"),
    [
        (None, "launcher", "SIGINT"),
        ("mpirun", "launcher", "SIGUSR1"),
        pytest.param("mpirun", "launcher", "SIGTERM", marks=EXTENDED),
        pytest.param("gloo", "launcher", "SIGTERM", marks=EXTENDED),
        pytest.param("gloo", "launcher", "SIGUSR1", marks=EXTENDED),
        pytest.param("gloo", "terminal", "SIGINT", marks=EXTENDED),
        ("horovod", "launcher", "SIGTERM"),
        pytest.param("horovod", "terminal", "SIGINT", marks=EXTENDED),
        ("multi_worker", "rank 1", "SIGTERM"),
        ("mpirun", "file", "the stop file"),
    ],
)
def test_a_signal_stops_all_ranks_at_a_saved_step(small, in_memory, launcher, target, name):
    small["output.dir"] = in_memory
    folder = RunFolder(small["output.dir"])
    with started(launcher, small | ENDLESS) as job:
        wait_for_step(folder.path, 3)
        workers = job.workers()
        if target == "file":
            (folder.path / "STOP").touch()
        elif target == "terminal":
            os.killpg(job.process.pid, signal.Signals[name])
        else:
            (workers[1] if target == "rank 1" else job.process).send_signal(signal.Signals[name])
        status = job.finish()
        left = psutil.wait_procs(workers, 30)[1]
        for worker in left:
            worker.kill()
        assert not left
        output = job.output
    summary = folder.summary()
    assert summary, output
    assert summary["steps"] == folder.checkpoints.latest().step == len(losses(folder.path))
    if launcher in (None, "multi_worker") or (launcher == "mpirun" and name != "SIGTERM"):
        assert (status, summary["stopped_by"]) == (0, name)
    if (launcher, name) != ("gloo", "SIGUSR1"):  # which ends the reader of the ranks' output
        assert "Run the same command to resume" in output
    more = {"train.max_steps": summary["steps"] + 1}
    assert heptrkx.train(None, small | ENDLESS | more)["finished"]


@pytest.mark.parametrize(
    ("launcher", "how", "rank", "words"),
    [
        pytest.param("horovod", "dies", 1, "process rank 1", marks=EXTENDED),
        pytest.param("gloo", "raises", 1, "rank 1 on", marks=EXTENDED),
        ("multi_worker", "dies", 1, "rank 1 on"),
        pytest.param("mpirun", "hangs", 1, "rank 1 on {host} has stalled", marks=EXTENDED),
        pytest.param("gloo", "freezes", 0, "rank 0 on {host} has died or frozen", marks=EXTENDED),
    ],
)
def test_a_lost_rank_is_named_and_ends_the_job_with_a_whole_checkpoint(
    small, launcher, how, rank, words
):
    small |= {"model.name": "tests.user_models:Fails", "model.options": {"how": how, "rank": rank}}
    small |= {"output.checkpoint_steps": 2, "train.max_steps": 50, "distributed.stall_timeout": 6}
    with started(launcher, small) as job:
        wait_for_step(small["output.dir"], 1)
        assert all(process.wait(60) for process in job.processes)
        assert words.format(host=os.uname().nodename) in job.output
    saved = RunFolder(small["output.dir"]).checkpoints.latest().step
    assert saved in ((2, 3, 4) if launcher == "horovod" or rank == 0 else (3, 4))


def test_a_real_disk_fills_up_and_the_run_goes_on_elsewhere(small, tmp_path):
    private = ["unshare", "--user", "--map-root-user", "--mount"]
    needs(os.system(shlex.join([*private, "true"])) == 0, "user namespaces")
    small |= {"train.max_steps": 60, "output.checkpoint_steps": 2, "output.keep_checkpoints": 30}
    disk, moved = tmp_path / "disk", tmp_path / "moved"
    disk.mkdir()
    script = f'mount -t tmpfs -o size=1500k x {disk}; "$@"; s=$?; cp -r {disk} {moved}; exit $s'
    arguments = ["-m", "heptrkx", "train", *flags(small | {"output.dir": str(disk)})]
    statuses, output = launch([*private, "sh", "-c", script, "-"], arguments)
    assert statuses == [1]
    assert "No space left on device" in output and "Traceback" not in output
    assert 0 < RunFolder(moved).checkpoints.latest().step < 60
    heptrkx.train(None, small | {"output.dir": moved})
    straight = heptrkx.train(None, small)["dir"]
    assert metrics(moved) == metrics(straight)
    np.testing.assert_equal(last_checkpoint(moved), last_checkpoint(straight))


@EXTENDED
def test_elastic_training_outlives_workers_that_join_die_and_leave(small, tmp_path):
    """Each name of this machine passes for a host. Horovod bars the host of a worker that dies."""
    hosts, script = tmp_path / "hosts", tmp_path / "discover.sh"
    script.write_text(f"#!/bin/sh\ncat {hosts}\n")
    script.chmod(0o755)
    names, folder = ["localhost", "127.0.0.1", "127.1"], Path(small["output.dir"])

    def offer(*which):
        (tmp_path / "new").write_text("".join(f"{names[at]}:1\n" for at in which))
        (tmp_path / "new").replace(hosts)

    def trains_on(*ranks):
        def announced():
            return tuple(map(int, re.findall(r"on (\d) ranks? under horovod", job.output))) == ranks

        job.wait_until(announced)
        steps = (folder / "metrics.jsonl").read_text().count("learning_rate")
        wait_for_step(folder, steps + 12)

    offer(0, 1)
    elastic = [
        "horovodrun",
        "-np",
        "1",
        "--min-np",
        "1",
        "--max-np",
        "3",
        "--network-interface",
        "lo",
    ]
    small |= ENDLESS | {"output.checkpoint_steps": 7, "train.validate_epochs": 3}
    small |= {"train.learning_rate": 1e-4}
    arguments = ["-m", "heptrkx", "train", "--json", *flags(small)]
    with running([*elastic, "--host-discovery-script", str(script)], arguments) as job:
        job.wait_until((folder / "metrics.jsonl").exists)
        trains_on(2)
        job.workers()[0].kill()  # rank 0, which held the folder
        trains_on(2, 1)
        offer(0, 1, 2)
        trains_on(2, 1, 2)
        offer(2)
        trains_on(2, 1, 2, 1)
        (folder / "STOP").touch()
        assert job.finish() == 0, job.output
        assert "rank 0 on" in job.output and "Traceback" not in job.output
        assert "a rank was lost" not in job.output  # as when a new worker is out of step
    steps = json.loads((folder / "summary.json").read_text())["steps"]
    alone = heptrkx.train(
        None, small | {"train.max_steps": steps, "output.dir": tmp_path / "alone"}
    )
    found, expected = ([x for x in metrics(f) if "loss" in x] for f in (folder, alone["dir"]))
    assert [(x["step"], x["edges"]) for x in found] == [(x["step"], x["edges"]) for x in expected]
    np.testing.assert_allclose(losses(folder), losses(alone["dir"]), rtol=1e-3)
