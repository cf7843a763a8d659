"""Where the store's rows are held. tests/test_invariant.py trains on each place."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

import heptrkx
from heptrkx.data.store import regions
from heptrkx.data.store.reader import Store
from heptrkx.loading.placement import placed
from heptrkx.loading.shared_memory import host_segment
from heptrkx.system.launch import Launch
from heptrkx.system.team import Team
from tests.support import LAUNCHERS, ROOT, launch, selected

pytestmark = pytest.mark.cpu


@pytest.mark.parametrize("repacked", [False, True])
def test_scattered_rows_from_disk(events, tmp_path, monkeypatch, repacked):
    monkeypatch.setattr(regions, "_WINDOW", 500)
    path = tmp_path / "copy.h5"
    path.write_bytes(events.read_bytes())
    with h5py.File(path, "r+") as file:
        expected = file["nodes/features"][:]
        if repacked:
            del file["nodes/features"]
            file.create_dataset("nodes/features", data=expected, compression="gzip")
    table = (store := Store(path)).tables["nodes/features"]
    for rows in (np.random.default_rng(0).integers(len(expected), size=n) for n in (0, 1, 999)):
        np.testing.assert_array_equal(table.gather(rows), expected[rows])
    np.testing.assert_array_equal(table.read(5, 50), expected[5:50])
    store.close()


def test_features_and_structure_go_apart_and_shared_rows_are_not_copied(events):
    _, selection = selected({"data.train": events, "data.feature_store": "shared"})
    dataset, placements = selection.data.train, selection.placements
    before = dataset.read(2)
    with placed(placements, [dataset], "/dev/shm", Team(), Launch()):
        first, second = dataset.read(2), dataset.read(2)
        assert np.shares_memory(first.nodes, second.nodes)
        assert not np.shares_memory(first.senders, second.senders)
        np.testing.assert_array_equal(first.nodes, before.nodes)


def test_too_little_shared_memory_names_the_size_needed():
    room = os.statvfs("/dev/shm")
    size = room.f_blocks * room.f_frsize + 10**9
    with pytest.raises(heptrkx.InputError, match=f"needs {size / 1e6:,.1f} MB of shared memory"):
        host_segment(Team(), size, Path("/dev/shm"))


def test_a_store_beyond_the_budget_is_refused(small):
    with pytest.raises(heptrkx.InputError, match=r"data.store=memory needs 0.1 MB a process"):
        heptrkx.plan(None, 1, small | {"data.store": "memory", "runtime.memory_budget": "100MB"})


def test_sharded_without_mpi_says_so(small):
    with pytest.raises(heptrkx.InputError, match="needs an MPI launch"):
        heptrkx.train(None, small | {"data.store": "sharded"})


RANKS = """
import os, sys, time, numpy as np, heptrkx
from heptrkx.data.opening import open_dataset
from heptrkx.loading.placement import placed
from heptrkx.large_graphs import shards
from heptrkx.system.launch import detect
from heptrkx.system.team import launched_team
shards._MESSAGE_BYTES = 2400
team, config = launched_team(1), heptrkx.load_config(None, {"data.store": sys.argv[2]})
dataset = open_dataset(sys.argv[1], config.data)
placements = {"nodes/features": config.data.store}
whole = dataset.stores[0].tables["nodes/features"].read(0, dataset.n_nodes.sum())
with placed(placements, [dataset], "/dev/shm", team, detect()):
    table, rng = dataset.stores[0].tables["nodes/features"], np.random.default_rng(team.rank)
    for size in (0, 1, 5000)[: 2 + team.rank]:  # ranks need not read in step
        rows = rng.integers(len(whole), size=size)
        assert np.array_equal(table.gather(rows), whole[rows])
    assert np.array_equal(table.read(7, len(whole) - 3), whole[7:-3])
    if sys.argv[3:]:
        open(f"{sys.argv[3]}/{os.getpid()}.pid", "w").close(), time.sleep(100)
"""


def test_ranks_gather_rows_from_each_others_slices(events):
    statuses, output = launch("mpirun", ["-c", RANKS, events, "sharded"], timeout=60)
    assert statuses == [0], output


def test_ranks_map_one_copy_and_a_kill_leaves_nothing_behind(events, tmp_path):
    line = [*LAUNCHERS["mpirun"], sys.executable, "-c", RANKS, events, "shared", tmp_path]
    with subprocess.Popen(line, cwd=ROOT) as job:
        while len(pids := [int(path.stem) for path in tmp_path.glob("*.pid")]) < 2:
            assert job.poll() is None
            time.sleep(0.1)
        maps = [Path(f"/proc/{pid}/maps").read_text().splitlines() for pid in pids]
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
    ((*_, inode, name, state),), (other,) = (
        [row.split() for row in rows if "/dev/shm/heptrkx-" in row] for rows in maps
    )
    assert other[-3:] == [inode, name, state]
    assert state == "(deleted)"
    assert not Path(name).exists()
