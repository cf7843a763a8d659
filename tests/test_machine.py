import os

import pytest

from heptrkx.system.machine import cores_per_rank, memory_limit


def system(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/slurm/job/step\n",
            "sys/fs/cgroup/slurm/job/step/memory.max": "max\n",
            "sys/fs/cgroup/slurm/job/memory.max": "123456\n",
            "sys/fs/cgroup/slurm/job/cpu.max": "50000 100000\n",
        },
        {
            "proc/self/cgroup": "4:memory:/job\n3:cpu,cpuacct:/job\n0::/\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "123456\n",
            "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "100000\n",
            "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_the_tightest_cgroup_sets_the_limits(tmp_path, files):
    assert memory_limit(system(tmp_path, files)) == 123456
    assert cores_per_rank(1, tmp_path) == 1


def test_without_a_cgroup_the_machine_is_the_limit(tmp_path):
    assert memory_limit(tmp_path) == os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@pytest.mark.parametrize(
    ("own", "local_ranks", "cores"), [(64, 8, 8), (64, 100, 1), (32, 4, 16), (1, 2, 1)]
)
def test_cores_are_shared_whether_or_not_the_launcher_bound_the_rank(
    tmp_path, monkeypatch, own, local_ranks, cores
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64 if pid else own)))
    assert cores_per_rank(local_ranks, tmp_path) == cores
