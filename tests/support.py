"""Helpers that several test files share."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

from heptrkx import Coordinates, EventGraph
from heptrkx.cli import main

ROOT = Path(__file__).parent.parent
LAUNCHERS = {
    "horovod": ["horovodrun", "-np", "2"],
    "gloo": ["horovodrun", "--gloo", "-np", "2"],
    "mpirun": ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "2"],
}


def needs(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {what}")


def small_run(data, folder):
    return {
        "data.train": str(data),
        "data.valid": str(data),
        "model.hidden": 8,
        "model.steps": 2,
        "batching.graphs_per_step": 2,
        "batching.max_shapes": 2,
        "train.max_steps": 5,
        "train.validate_epochs": 100,
        "output.dir": str(folder),
    }


def flags(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def random_graph(n_nodes, n_edges, seed=0, **fields):
    rng = np.random.default_rng(seed)
    nodes = rng.uniform([0.03, -1, -1], [0.18, 1, 1], (n_nodes, 3))
    senders, receivers = rng.integers(max(n_nodes, 1), size=(2, n_edges))
    usual = {"labels": rng.random(n_edges) < 0.3, "coordinates": Coordinates(), "name": f"e{seed}"}
    return EventGraph(nodes, senders, receivers, **usual | fields)


def assert_same_graph(one, other):
    for name in ("nodes", "senders", "receivers", "labels", "edge_features"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name), name)
    for name in ("node_columns", "edge_columns", "particle_columns"):
        lists = [{k: v.tolist() for k, v in getattr(g, name).items()} for g in (one, other)]
        assert lists[0] == lists[1]
    assert one.coordinates == other.coordinates


def relative_error(found, expected):
    return np.linalg.norm(np.subtract(found, expected)) / max(np.linalg.norm(expected), 1e-30)


def metrics(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def wait_for_step(folder, step, timeout=120):
    path, deadline = Path(folder, "metrics.jsonl"), time.monotonic() + timeout
    while not (path.exists() and f'{{"step": {step},' in path.read_text()):
        assert time.monotonic() < deadline, f"no step {step} in {folder}"
        time.sleep(0.02)


def losses(folder):
    return [line["loss"] for line in metrics(folder) if "loss" in line]


def last_checkpoint(folder):
    with np.load(max(Path(folder, "checkpoints").glob("step-*.npz"))) as archive:
        return {name: archive[name] for name in archive if name != "progress"}


def command(capsys, *arguments):
    """Run the command line in this process: its status, stdout and stderr."""
    status = main(list(map(str, arguments)))
    return status, *capsys.readouterr()


def launch(launcher, arguments, timeout=400, env=None):
    """Run python with `arguments` as one process or two. Returns each status, and all output."""
    python = [sys.executable, *map(str, arguments)]
    env = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    starts = [([*LAUNCHERS.get(launcher, []), *python], env)]
    if launcher == "multi_worker":
        cluster = {"worker": [f"localhost:{port}" for port in free_ports(2)]}
        tasks = ({"cluster": cluster, "task": {"type": "worker", "index": at}} for at in (0, 1))
        starts = [(python, env | {"TF_CONFIG": json.dumps(task)}) for task in tasks]
    with tempfile.TemporaryFile("w+") as output:
        processes = [
            subprocess.Popen(line, env=own, cwd=ROOT, stdout=output, stderr=output)
            for line, own in starts
        ]
        try:
            statuses = [process.wait(timeout) for process in processes]
        finally:
            for process in processes:
                process.terminate()
        output.seek(0)
        return statuses, output.read()


def run_jobs(launcher, jobs, folder):
    """Train each of `jobs` in one launch. Returns, by name, each rank's summary or error."""
    Path(folder, "jobs.json").write_text(json.dumps(jobs))
    statuses, output = launch(launcher, ["tests/jobs.py", folder])
    assert not any(statuses), output
    ranks = [json.loads(path.read_text()) for path in sorted(Path(folder).glob("rank*.json"))]
    return {name: [rank[name] for rank in ranks] for name in jobs}


def free_ports(count):
    sockets = [socket.create_server(("localhost", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports
