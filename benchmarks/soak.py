"""Resident memory over 5,000 steps on events of widely varied size."""

import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import heptrkx
from benchmarks import turns
from benchmarks.publish import machine, publish, table

STEPS, FROM = 5000, 500
SETTINGS = ["simulation.events=60", "simulation.particles=200", "simulation.spread=0.6"]
SETTINGS += [f"train.max_steps={STEPS}", "train.validate_epochs=3", "train.average_steps=50"]
CASES = {
    "One process, `fused`": ([], []),
    "One process, `xla`": ([], ["runtime.engine=xla", "model.steps=2"]),
    "Two Horovod ranks": (["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "2"], []),
}


def samples(launcher: list[str], settings: list[str]) -> np.ndarray:
    """Rows of a step, and the resident bytes of all ranks then."""
    found = []
    with tempfile.TemporaryDirectory() as folder:
        command, metrics = (
            turns.train_command(launcher, settings, folder),
            Path(folder, "metrics.jsonl"),
        )
        with psutil.Popen(command, stdout=subprocess.DEVNULL, env=turns.environment()) as job:
            while job.poll() is None:
                with suppress(psutil.NoSuchProcess, FileNotFoundError):
                    resident = sum(
                        x.memory_info().rss for x in (job.children() if launcher else [job])
                    )
                    found.append((metrics.read_bytes().count(b'"learning_rate"'), resident))
                time.sleep(0.2)
            if job.returncode:
                raise SystemExit(f"{command} ended with status {job.returncode}")
    return np.array([row for row in found if FROM <= row[0] < STEPS])


def main() -> None:
    rows = []
    for name, (launcher, more) in CASES.items():
        resident = samples(launcher, [*SETTINGS, *more])[:, 1]
        furthest = resident[np.argmax(np.abs(resident - resident[0]))] / resident[0] - 1
        rows.append([name, *(f"{x / 1e6:,.0f}" for x in resident[[0, -1]]), f"{furthest:+.1%}"])
    with tempfile.TemporaryDirectory() as folder:
        heptrkx.simulate(Path(folder, "events.h5"), events=60, particles=200, spread=0.6)
        edges = [graph.n_edges for graph in heptrkx.read_graphs(Path(folder, "events.h5"))]
    header = ["Job", f"MB at step {FROM}", f"MB at step {STEPS:,}", "Furthest in between"]
    about = (
        f"Resident memory of all ranks, read five times a second, on simulated events of "
        f"{min(edges):,} to {max(edges):,} edges, with validations and checkpoints. "
    )
    publish("cluster.md", "soak", table(header, rows), about + machine("tensorflow"))


if __name__ == "__main__":
    main()
