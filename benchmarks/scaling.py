"""Whole jobs on one and two ranks, the planner at scale, and a projection from both."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import heptrkx
from benchmarks import turns
from benchmarks.publish import DOCS, machine, publish, table

_CORES = sorted(os.sched_getaffinity(0))[:2]
ALONE = [["taskset", "-c", str(core)] for core in _CORES]
_BOTH = ["taskset", "-c", ",".join(map(str, _CORES))]
MPIRUN = [*_BOTH, "mpirun", "--allow-run-as-root", "--bind-to", "core", "-np", "2"]
ONE, TWO, APART = "1 rank on 1 core", "2 Horovod ranks, a core each", "2 unrelated jobs"
WHOLE = "1 rank on 2 cores"
# The model, events a step, and seconds a turn.
CASES = (("interaction", 2, 1.2), ("interaction", 8, 0.8), ("heptrkx", 2, 1.0))
STEPS = {"interaction": 70, "heptrkx": 16}  # of the runs that say where the time goes
ON_XLA = {
    "2 Horovod ranks, XLA, `bucket`": (MPIRUN, []),
    "2 mirrored replicas, XLA, `pad`": (_BOTH, ["distributed.replicas=2", "batching.mode=pad"]),
}
PHASES = ("loading", "compute", "communication", "waiting")
ROUNDS, EVENTS, RANKS = 24, 100_000, 1024


def run(data: Path) -> None:
    ratios, shares, summaries = [], [], {}
    for model, events, turn in CASES:
        common = [f"data.train={data}", f"data.valid={DOCS.parent / 'data/sample.h5'}"]
        common += [
            f"model.name={model}",
            f"batching.graphs_per_step={events}",
            "train.validate_epochs=999",
        ]
        rates = in_turns([*common, "distributed.mode=horovod"], turn)
        for name, rate in rates.items():
            against = ["1" if name == x else turns.ratio_of(rate, rates[x]) for x in (ONE, APART)]
            ratios.append((f"`{model}`", events, name, *against))
        if events > 2:
            continue
        common.append(f"train.max_steps={STEPS[model]}")
        summaries[model, TWO] = turns.train(MPIRUN, common)
        for name, (launcher, more) in ON_XLA.items() if model == "interaction" else ():
            summaries[model, name] = turns.train(launcher, [*common, "runtime.engine=xla", *more])
    for (model, name), summary in summaries.items():
        spent = [summary["time"][phase] for phase in PHASES]
        parts = (f"{seconds / sum(spent):.1%}" for seconds in spent)
        shares.append((f"`{model}`", name, *parts))
    header = ["Model", "Events a step", "Job", "Against 1 core", "Against 2 jobs"]
    publish("speed.md", "scaling", table(header, ratios))
    header = ["Model", "Job", *map(str.capitalize, PHASES)]
    publish("speed.md", "phases", table(header, shares), machine("tensorflow", "horovod"))
    project(data, summaries["interaction", TWO])


def in_turns(settings: list[str], turn: float) -> dict[str, np.ndarray]:
    """One rank runs on each core in turn, since the two may differ in speed."""
    with ExitStack() as stack:
        first, second, whole, both = (
            stack.enter_context(turns.paused(launcher, settings))
            for launcher in (*ALONE, _BOTH, MPIRUN)
        )
        cases = {"first": [first], WHOLE: [whole], "second": [second], TWO: [both]}
        cases[APART] = [first, second]
        rates = turns.take_turns(cases, ROUNDS, turn)
    return {ONE: (rates.pop("first") + rates.pop("second")) / 2, **rates}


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
