"""Converting, training on and evaluating a quarter of papers100M's size, with memory capped.

It needs 45 GB of disk in FOLDER, 30 GB in TMPDIR, and 14 GB of memory for the job that is not
capped. `--only training` or `evaluating` goes on from what an earlier call left in FOLDER.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

from benchmarks import papers_like
from benchmarks.capping import Used, evict, run_capped
from benchmarks.publish import machine, publish, table
from benchmarks.turns import train_command

_HEPTRKX = [sys.executable, "-m", "heptrkx"]
_SHARES, _BUDGET = {"a fortieth": 1 / 40, "a quarter": 1 / 4}, 2_000_000_000
_SETTINGS = [
    *("model.task=node", "model.name=sage", "model.hidden=256", "sampling.fanout=[15,10,5]"),
    *("train.epochs=1", "train.learning_rate=0.003", "sampling.evaluation=sampled"),
]


def main() -> None:
    parts = {"converting": converting, "training": training, "evaluating": evaluating}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.folder / "graph.h5")


def converting(store: Path) -> None:
    rows, raw = [], store.with_name("papers-like")
    for name, share in _SHARES.items():
        shutil.rmtree(raw, ignore_errors=True)
        store.unlink(missing_ok=True)
        nodes, edges = papers_like.write_papers_like(raw, share)
        evict(*raw.glob("raw/*"))
        options = ["--float16", "--memory-budget", f"{_BUDGET}B"]
        used = run_capped([*_HEPTRKX, "convert", raw, "-o", store, *options], _BUDGET)
        size, each = store.stat().st_size / 1e9, used.seconds / edges * 1e9
        figures = f"{size:.1f}", f"{used.seconds:.0f}", f"{each:.0f}", f"{used.resident / 1e6:,.0f}"
        rows.append([name, f"{nodes:,}", f"{edges:,}", *figures])
    shutil.rmtree(raw)
    header = ["Of papers100M", "Nodes", "Edges", "Store, GB", "Time, s", "An edge, ns"]
    publish(
        "huge-graphs.md",
        "converting",
        table([*header, "Peak resident, MB"], rows),
        f"With `--memory-budget 2GB --float16`, {_how(used)}. {machine('numpy')}",
        f"A projection, not a measurement: at the same time an edge, the whole of papers100M "
        f"would take {used.seconds / share / 60:.0f} minutes, for a store of "
        f"{size / share:.0f} GB.",
    )


def training(store: Path) -> None:
    rows, losses, rates = [], [], []
    for placement, cap in (("memory", None), ("disk", store.stat().st_size // 4)):
        shutil.rmtree(run := store.with_name(placement), ignore_errors=True)
        evict(store)
        settings = [*_SETTINGS, f"data.train={store}", f"data.store={placement}"]
        settings += [f"runtime.memory_budget={cap}B"] if cap else []
        used = run_capped([*train_command([], settings, str(run)), "-v", "INFO"], cap)
        summary = json.loads((run / "summary.json").read_text())
        lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        losses.append([line["loss"] for line in lines if "loss" in line])
        # With the first step, which fills the pipeline of reads and also traces the network.
        seconds = sum(summary["time"].values()) - summary["time"]["validation"]
        rates.append(1 / seconds)
        sizes = (f"{x / 1e9:,.1f}" if x else "none" for x in (cap, used.resident, used.read))
        rows.append([f"`{placement}`", f"{seconds:.0f}", f"{rates[-1] / rates[0]:.2f}", *sizes])
    gap = max(abs(a - b) for a, b in zip(*losses, strict=True))
    header = ["`data.store`", "Epoch, s", "Speed", "Cap, GB", "Peak resident, GB"]
    publish(
        "huge-graphs.md",
        "capped",
        table([*header, "Read from the device, GB"], rows),
        f"One epoch of {len(losses[0])} steps on the store of {store.stat().st_size / 1e9:.1f} GB: "
        f"`sage`, width 256, fanout 15, 10, 5 and batch 1,024, {_how(used)}. The two runs' losses "
        f"differ by at most {gap:g}. {machine('tensorflow')}",
    )


def evaluating(store: Path) -> None:
    rows, cap = [], store.stat().st_size // 4
    for way in ("sampled", "exact"):
        evict(store)
        options = ["--json", f"--set=sampling.evaluation={way}"]
        used = run_capped(
            [*_HEPTRKX, "evaluate", store.with_name("disk"), "--data", store, *options], cap
        )
        found = json.loads(used.output)
        figures = f"{found['accuracy']:.4f}", f"{used.seconds:.0f}", f"{used.resident / 1e9:.1f}"
        rows.append([f"`{way}`", *figures])
    publish(
        "huge-graphs.md",
        "evaluating",
        table(["`sampling.evaluation`", "Accuracy", "Time, s", "Peak resident, GB"], rows),
        f"That run on its {found['nodes']:,} test nodes, under the same cap.",
    )


def _how(used: Used) -> str:
    if used.is_capped:
        return "in a cgroup whose cap includes the page cache"
    return "with no cap on the page cache, since the machine allowed no cgroup"


if __name__ == "__main__":
    main()
