"""Whole jobs on one and two ranks, the planner at scale, and a projection from both."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import heptrkx
from benchmarks.publish import DOCS, machine, publish, table
from heptrkx.environment.probes import tool_path

_CORES = sorted(os.sched_getaffinity(0))[:2]
_ALONE = [["taskset", "-c", str(core)] for core in _CORES]
_BOTH = ["taskset", "-c", ",".join(map(str, _CORES))]
_MPIRUN = [*_BOTH, "mpirun", "--allow-run-as-root", "--bind-to", "core", "-np", "2"]
ONE, TWO = "1 rank on 1 core", "2 Horovod ranks, a core each"
# Launchers that start together. Two jobs that never talk show what the machine itself allows.
JOBS = {ONE: _ALONE[:1], TWO: [_MPIRUN], "2 unrelated jobs, a core each": _ALONE}
STEPS = {"interaction": 70, "heptrkx": 12}
ON_XLA = {
    "2 Horovod ranks, XLA, `bucket`": (_MPIRUN, []),
    "2 mirrored replicas, XLA, `pad`": (_BOTH, ["distributed.replicas=2", "batching.mode=pad"]),
}
PHASES = ("loading", "compute", "communication", "waiting")
ROUNDS, EVENTS, RANKS = 3, 100_000, 1024

Summary = dict[str, Any]


def run(data: Path) -> None:
    runs: dict[tuple[str, str], list[Summary]] = {}
    for model, steps in STEPS.items():
        common = [f"data.train={data}", f"model.name={model}", f"train.max_steps={steps}"]
        for name, launchers in list(JOBS.items()) * ROUNDS:
            with ThreadPoolExecutor() as pool:
                settings = [*common, "distributed.mode=horovod"]
                summaries = list(pool.map(train, launchers, [settings] * len(launchers)))
            total = sum(summary["edges_per_second"] for summary in summaries)
            runs.setdefault((model, name), []).append(summaries[0] | {"edges_per_second": total})
        for name, (launcher, more) in ON_XLA.items() if model == "interaction" else ():
            runs[model, name] = [train(launcher, [*common, "runtime.engine=xla", *more])]

    def rates(model: str, name: str) -> np.ndarray:
        return np.array([summary["edges_per_second"] for summary in runs[model, name]])

    middle = {key: runs[key][np.argsort(rates(*key))[len(runs[key]) // 2]] for key in runs}
    rows = []
    for (model, name), summary in middle.items():
        rate, spent = summary["edges_per_second"], [summary["time"][phase] for phase in PHASES]
        against = f"{rate / middle[model, ONE]['edges_per_second']:.2f}"
        if name in JOBS and name != ONE:
            by_round = rates(model, name) / rates(model, ONE)
            against += f" ({by_round.min():.2f} to {by_round.max():.2f})"
        shares = (f"{seconds / sum(spent):.1%}" for seconds in spent)
        rows.append((f"`{model}`", name, f"{rate:,.0f}", against, *shares))
    header = ["Model", "Job", "Edges/s", "Against 1 rank", *map(str.capitalize, PHASES)]
    publish("speed.md", "scaling", table(header, rows), machine("tensorflow", "horovod"))
    project(data, middle["interaction", TWO])


def train(launcher: list[str], settings: list[str]) -> Summary:
    with tempfile.TemporaryDirectory() as folder:
        sample = DOCS.parent / "data/sample.h5"
        common = ["batching.graphs_per_step=2", f"data.valid={sample}", "train.validate_epochs=9"]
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
    timed_edges = two_ranks["edges_per_second"] * sum(spent[phase] for phase in PHASES)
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
