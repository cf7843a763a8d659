import json
import subprocess

import pytest

import heptrkx
from heptrkx.distributed.rendezvous import gloo_address
from heptrkx.system.gpus import gpu_sharers, gpus_for, own_gpu
from heptrkx.system.launch import Launch, detect, meeting_point
from heptrkx.system.team import Team

SLURM = {
    "SLURM_PROCID": "6",
    "SLURM_STEP_NUM_TASKS": "7",
    "SLURM_LOCALID": "0",
    "SLURM_NODEID": "2",
    "SLURM_STEP_TASKS_PER_NODE": "3(x2),1",
}
OPEN_MPI = {
    f"OMPI_COMM_WORLD_{k}": v
    for k, v in zip(("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"), "3412", strict=True)
}
PALS = {"PALS_RANKID": "5", "PALS_LOCAL_RANKID": "1", "PALS_LOCAL_SIZE": "4"}
CLUSTER = {"chief": ["a:1"], "worker": ["b:1", "a:2"]}


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, Launch()),
        (
            {"SLURM_PROCID": "0", "SLURM_NTASKS": "8", "SLURM_LOCALID": "0"},
            Launch(),
        ),  # sbatch alone
        (SLURM, Launch("srun", 6, 7, 0, 1)),
        (SLURM | PALS | {"PMI_RANK": "5", "PMI_SIZE": "8"}, Launch("Cray's mpiexec", 5, 8, 1, 4)),
        (PALS | {"WORLD_SIZE": "8"}, Launch("Cray's mpiexec", 5, 8, 1, 4)),
        (SLURM | OPEN_MPI, Launch("mpirun", 3, 4, 1, 2)),
        (
            {"TF_CONFIG": json.dumps({"cluster": CLUSTER, "task": {"type": "worker", "index": 1}})},
            Launch("TF_CONFIG", 2, 3, 1, 2),
        ),
    ],
)
def test_rank_from_the_environment(monkeypatch, env, expected):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert detect() == expected


def test_crays_ranks_never_train_alone_for_want_of_their_number(monkeypatch):
    for name, value in PALS.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(heptrkx.InputError, match="mpiexec --env WORLD_SIZE=N"):
        detect()


@pytest.mark.parametrize(
    ("hosts", "first"), [("a,b", "a"), ("gpu[03-05,09],cpu1", "gpu03"), ("r[1-2]n[7,8]", "r1n7")]
)
def test_rank_0_is_on_slurms_first_host_at_a_port_of_its_step(monkeypatch, hosts, first):
    found = []
    for step in "01":
        env = {"SLURM_STEP_NODELIST": hosts, "SLURM_JOB_ID": "12", "SLURM_STEP_ID": step}
        for name, value in (SLURM | env).items():
            monkeypatch.setenv(name, value)
        found.append(meeting_point(detect()))
    assert found[0][0] == first
    assert found[0][1] != found[1][1]


def test_a_broken_tf_config_is_named(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {}}')
    with pytest.raises(heptrkx.InputError, match="TF_CONFIG"):
        detect()


def test_each_local_rank_takes_one_visible_gpu():
    def taken(visible):
        return [gpus_for(Launch("mpirun", 4 + at, 8, at, 4), visible, None) for at in range(4)]

    assert taken(4) == [[0], [1], [2], [3]]
    assert taken(1) == [[0]] * 4  # Slurm has given each task its own
    assert taken(0) == [[]] * 4
    assert gpus_for(Launch(), 4, None) == [0, 1, 2, 3]
    with pytest.raises(heptrkx.InputError, match=r"distributed\.replicas"):
        gpus_for(Launch(), 2, 4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"distributed.mode": "multi_worker"}, "TF_CONFIG"),
        ({"distributed.mode": "single", "distributed.replicas": 2}, "mirrored"),
    ],
)
def test_a_named_mode_that_cannot_work_is_an_error(small, settings, message):
    with pytest.raises(heptrkx.InputError, match=message):
        heptrkx.train(None, small | settings)


@pytest.mark.parametrize(("others", "gibibytes"), [(["A"], 38.5), (["B"], 18.5)])
def test_ranks_on_one_gpu_share_its_memory(tmp_path, monkeypatch, others, gibibytes):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'A, 81920, 9.0'; echo 'B, 40960, 8.0'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    team = Team()
    team.allgather = lambda own: [*others, own]
    gpu = own_gpu(Launch("mpirun", 1, 2, 1, 2), 1)
    assert gpu.granted(gpu_sharers(team, gpu)) == gibibytes * 2**30


def test_gloo_across_hosts_refuses_a_name_that_means_loopback(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "127.0.1.1")
    assert gloo_address(Launch("srun", 0, 2, 0, 2)) == "127.0.1.1"
    with pytest.raises(heptrkx.InputError, match="which other hosts cannot reach"):
        gloo_address(Launch("srun", 0, 2, 0, 1))


@pytest.mark.parametrize(("task", "size"), [(["bash", "-i"], 1), (["bash", "-c", "read"], 4)])
def test_the_shell_of_an_interactive_step_is_one_process(monkeypatch, task, size):
    with subprocess.Popen(
        task, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as shell:
        step = {"PROCID": 0, "STEP_NUM_TASKS": 4, "LOCALID": 0, "STEP_TASKS_PER_NODE": 4}
        for name, value in (step | {"PTY_PORT": 40_000, "TASK_PID": shell.pid}).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        assert detect().size == size
