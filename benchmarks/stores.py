"""What each kind of store costs four ranks, in time and memory, on one large graph."""

import argparse
import json
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import heptrkx
from benchmarks import power_law, turns
from benchmarks.publish import machine, publish, table

RANKS = 4
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", str(RANKS)]
MODES = {
    "baseline": ["data.store=memory"],
    "features": ["data.store=memory", "data.feature_store={common}"],
    "all": ["data.store={common}"],
}
MODELS = ("gcn", "sage", "gat")
EPOCHS = 2  # the first step of the first compiles, and is left out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=MODES, help="only this one; all three by default")
    parser.add_argument("--common", choices=("shared", "sharded"), default="shared")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "graph.h5")
        heptrkx.convert([power_law.power_law_graph()], store)
        data = [f"data.train={store}", "model.task=node", "train.validate_epochs=1000"]
        if not arguments.mode:
            copies(data)
        rows = []
        for model in MODELS:
            for mode in [arguments.mode] if arguments.mode else MODES:
                placement = [each.format(common=arguments.common) for each in MODES[mode]]
                seconds, memory = epoch([*data, *placement, f"model.name={model}"])
                rows.append([f"`{model}`", f"`{mode}`", f"{seconds:.1f}", f"{memory / 1e9:.2f}"])
    result = table(["Model", "Mode", "Epoch, s", "Summed PSS, GB"], rows)
    if arguments.mode or arguments.common != "shared":
        print(result)
    else:
        publish(
            "scale.md", "epochs", result, f"The graph has {power_law.ABOUT}. {machine('horovod')}"
        )


def epoch(settings: list[str]) -> tuple[float, int]:
    """Seconds an epoch, and the most that the ranks' proportional set sizes added up to."""
    settings = [*settings, "model.hidden=256", f"sampling.fanout={power_law.FANOUT}"]
    settings += [f"sampling.batch_size={power_law.BATCH}", f"train.epochs={EPOCHS}"]
    with tempfile.TemporaryDirectory() as folder:
        command, peak = turns.train_command(MPIRUN, settings, folder), 0
        with psutil.Popen(command, stdout=subprocess.DEVNULL, env=turns.environment()) as job:
            while job.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    peak = max(peak, sum(rank.memory_full_info().pss for rank in job.children()))
                time.sleep(0.5)
        summary = json.loads(Path(folder, "summary.json").read_text())
        lines = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        edges = sum(line.get("edges", 0) for line in lines)
    return edges / EPOCHS / summary["edges_per_second"], peak


def copies(data: list[str]) -> None:
    """What each store adds to running ranks. Samples are small, so that they hide nothing."""
    settings = [*data, "model.name=sage", "sampling.fanout=[3, 3]", "sampling.batch_size=64"]
    size = heptrkx.plan(None, 1, [*settings, "data.store=memory"])["store_mb"] * 1e6
    held = {}
    for mode in ("disk", "memory", "shared", "sharded"):
        with turns.paused(MPIRUN, [*settings, f"data.store={mode}"]) as job:
            held[mode] = np.array([_held(rank.pid) for rank in job.workers])
    added = {mode: each - np.median(held["disk"]) for mode, each in held.items() if mode != "disk"}
    rows = [
        [f"`{mode}`", f"{each.sum() / size:.2f}", f"{each.max() / (size / RANKS):.2f}"]
        for mode, each in added.items()
    ]
    header = ["Store", "Copies of the data in all", "Largest rank, in quarters of it"]
    about = (
        f"Four ranks in training, on {size / 1e6:.0f} MB of data: their PSS over that with `disk`, "
        "without the page cache."
    )
    publish("scale.md", "copies", table(header, rows), about)


def _held(pid: int) -> int:
    """Its PSS without mapped files, whose pages the kernel may take back."""
    words = Path(f"/proc/{pid}/smaps_rollup").read_text().split()
    return 1024 * sum(int(words[words.index(name) + 1]) for name in ("Pss_Anon:", "Pss_Shmem:"))


if __name__ == "__main__":
    main()
