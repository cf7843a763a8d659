"""An epoch from a store four times the memory budget, read cold from disk, beside `memory`."""

import dataclasses
import json
import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import heptrkx
from benchmarks import turns
from benchmarks.publish import DOCS, machine, publish, table
from heptrkx.settings.sections import SimulationSettings
from heptrkx.simulation.simulator import simulated_graphs

BUDGET = 1_100_000_000
EDGE_FEATURES = 32  # many bytes for each edge's arithmetic, which is the hard case for a disk


def events() -> Iterator[heptrkx.EventGraph]:
    rng = np.random.default_rng(0)
    kinds = list(simulated_graphs(SimulationSettings(events=20, particles=1000, spread=0.1)))
    size = 0
    while size < 4 * BUDGET:
        graph = kinds[rng.integers(len(kinds))]
        features = rng.random((graph.n_edges, EDGE_FEATURES), np.float32)
        size += features.nbytes
        yield dataclasses.replace(graph, edge_features=features, name="")


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    # Not the system's temporary folder, which may be in memory.
    with tempfile.TemporaryDirectory(dir=DOCS.parent) as folder, ExitStack() as stack:
        store, valid = Path(folder, "store.h5"), Path(folder, "valid.h5")
        heptrkx.convert(events(), store)
        heptrkx.convert([next(events())], valid)
        common = [
            f"data.train={store}",
            f"data.valid={valid}",
            "train.max_steps=null",
            "train.epochs=1",
        ]
        ways = {"memory": "data.store=memory", "disk": f"runtime.memory_budget={BUDGET}"}
        jobs = {
            name: stack.enter_context(turns.paused([], [*common, w])) for name, w in ways.items()
        }
        evict(store)
        # The same events in the same order, until either job has ended the epoch.
        edges, total = dict.fromkeys(jobs, 0.0), heptrkx.inspect(store)["edges"]
        rounds = 0
        while max(job.edges() for job in jobs.values()) < 0.95 * total:
            for name, rate in turns.take_turns({k: [v] for k, v in jobs.items()}, 1, 1.0).items():
                edges[name] += rate[0]
            rounds += 1
        rows = []
        for name, job in jobs.items():
            read = job.workers[0].io_counters().read_bytes
            job.send(signal.SIGCONT)
            job.process.wait()
            peak = json.loads((job.folder / "summary.json").read_text())["peak_memory_mb"]
            speed = f"{edges[name] / rounds:,.0f}", f"{edges[name] / edges['memory']:.2f}"
            rows.append([f"`{name}`", *speed, f"{peak:,.0f}", f"{read / 1e6:,.0f}"])
        header = ["Store", "Edges/s", "Against `memory`", "Peak, MB", "Read from the device, MB"]
        about = (
            f"One epoch of the default model over a store of {store.stat().st_size / 1e6:,.0f} MB, "
            f"with a budget of {BUDGET / 1e6:,.0f} MB for `disk`. {machine('tensorflow')}"
        )
    publish("scale.md", "disk", table(header, rows), about)


if __name__ == "__main__":
    main()
