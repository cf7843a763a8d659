"""Whole jobs on one and two ranks, the planner at scale, and a projection from both."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import heptrkx
from benchmarks.publish import machine, publish, table
from heptrkx.environment.probes import tool_path

_ONE_CORE = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
_TWO_CORES = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))]
_HOROVOD = [*_TWO_CORES, "mpirun", "--allow-run-as-root", "--bind-to", "none", "-np", "2"]
ONE, TWO = "1 rank on 1 core", "2 Horovod ranks, a core each"
# Name: launcher, settings, rounds.
JOBS = {
    ONE: (_ONE_CORE, ["distributed.mode=horovod"], 3),
    TWO: (_HOROVOD, ["distributed.mode=horovod"], 3),
    "2 Horovod ranks, XLA, `bucket`": (_HOROVOD, ["runtime.engine=xla"], 1),
    "2 mirrored replicas, XLA, `pad`": (
        _TWO_CORES,
        ["distributed.replicas=2", "runtime.engine=xla", "batching.mode=pad"],
        1,
    ),
}
EVENTS, RANKS = 100_000, 1024


def run(data: Path) -> None:
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in JOBS}
    for number in range(max(rounds for *_, rounds in JOBS.values())):
        for name, (launcher, settings, rounds) in JOBS.items():
            if number < rounds:
                runs[name].append(train(launcher, [f"data.train={data}", *settings]))
    middle = {
        name: sorted(summaries, key=lambda s: s["edges_per_second"])[len(summaries) // 2]
        for name, summaries in runs.items()
    }
    phases = ("loading", "compute", "communication", "waiting")
    rows = []
    for name, summary in middle.items():
        rate, spent = summary["edges_per_second"], [summary["time"][phase] for phase in phases]
        shares = (f"{seconds / sum(spent):.1%}" for seconds in spent)
        rows.append(
            (name, f"{rate:,.0f}", f"{rate / middle[ONE]['edges_per_second']:.2f}", *shares)
        )
    publish(
        "speed.md",
        "scaling",
        table(["Job", "Edges/s", "Against 1 rank", *map(str.capitalize, phases)], rows),
        machine("tensorflow", "horovod"),
    )
    project(data, middle[TWO])


def train(launcher: list[str], settings: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        common = ["batching.graphs_per_step=2", "train.epochs=3", "train.validate_epochs=3"]
        flags = [f"--set={each}" for each in (*settings, *common, f"output.dir={folder}")]
        command = [*launcher, sys.executable, "-m", "heptrkx", "train", "-v", "WARN", *flags]
        env = os.environ | {"PATH": tool_path()}
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=env)
        return json.loads(Path(folder, "summary.json").read_text())


def index_only_store(real: Path, path: Path, count: int) -> float:
    """A store of `count` events with sizes drawn around the real ones', and their mean edges.

    Planning reads only the index, so the rows are never written and take no space.
    """
    heptrkx.convert(real, path)
    rng = np.random.default_rng(0)
    with h5py.File(path, "r+") as file:
        picks, factors = (
            rng.integers(len(file["events/name"]), size=count),
            rng.lognormal(0, 0.05, count),
        )
        index = {
            f"offsets/{kind}": np.cumsum([0, *(np.diff(offsets[:])[picks] * factors).astype(int)])
            for kind, offsets in file["events/offsets"].items()
        }
        index["name"] = np.char.add(b"event", np.arange(count).astype("S"))
        index |= {name: file["events"][name][:][picks] for name in ("digest", "true_edges")}
        for name, values in index.items():
            del file["events"][name]
            file["events"][name] = values
        for kind in ("nodes", "edges"):
            file.pop(f"{kind}/columns", None)
            for name, dataset in list(file[kind].items()):
                shape = (index[f"offsets/{kind}"][-1], *dataset.shape[1:])
                del file[kind][name]
                file[kind].create_dataset(name, shape, dataset.dtype)
    return index["offsets/edges"][-1] / count


def project(data: Path, two_ranks: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "index.h5")
        mean_edges = index_only_store(data, store, EVENTS)
        settings = [f"data.train={store}", f"data.valid={store}"]
        command = [sys.executable, "-m", "heptrkx", "plan", "--json", f"--ranks={RANKS}"]
        times = []
        for _ in range(3):
            began = time.perf_counter()
            done = subprocess.run(
                [*command, *(f"--set={s}" for s in settings)], check=True, capture_output=True
            )
            times.append(time.perf_counter() - began)
        balances = {ranks: heptrkx.plan(None, ranks, settings)["balance"] for ranks in (8, 64)}
        balances[RANKS] = json.loads(done.stdout)["balance"]
    spent = two_ranks["time"]
    timed_edges = two_ranks["edges_per_second"] * sum(
        spent[phase] for phase in ("loading", "compute", "communication", "waiting")
    )
    step = (spent["compute"] + spent["loading"]) / (timed_edges / 2) * mean_edges
    allreduce = spent["communication"] / (two_ranks["steps"] - 1)
    rows = []
    for ranks, balance in balances.items():
        seconds = step / balance + allreduce * math.log2(ranks)
        rows.append(
            (
                f"{ranks:,}",
                f"{balance:.3f}",
                f"{ranks * mean_edges / seconds:,.0f}",
                f"{step / seconds:.0%}",
            )
        )
    publish(
        "speed.md",
        "projection",
        f"`heptrkx plan` takes {np.median(times):.2f} s, start-up included, for {EVENTS:,} events "
        f"on {RANKS:,} ranks. The projection uses a measured {step * 1e3:.0f} ms an event on one "
        f"core and {allreduce * 1e3:.1f} ms an allreduce between two ranks.",
        table(
            ["Ranks", "Balance (planned)", "Edges/s (projected)", "Efficiency (projected)"], rows
        ),
    )


if __name__ == "__main__":
    run(Path(sys.argv[1]) / "train")
