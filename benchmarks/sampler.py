"""Our neighbour sampler beside PyTorch Geometric's, taking turns on one core."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import heptrkx
from benchmarks import power_law
from benchmarks.publish import machine, publish, table
from heptrkx.large_graphs.row_requests import read_at_once
from heptrkx.loading.batch import Layout, assemble
from heptrkx.loading.placement import placed
from heptrkx.loading.reader import SubgraphReader
from heptrkx.loading.seeds import Seeds
from heptrkx.loading.selection import select
from heptrkx.settings.loading import with_defaults
from heptrkx.system.launch import Launch
from heptrkx.system.team import Team
from heptrkx.tasks.task import make_task

ROUNDS = 5
TITLES = {"structure": "The sample alone", "features": "A whole batch, with its features"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pyg-python", default=sys.executable, help="one with PyG and pyg-lib")
    python = parser.parse_args().pyg_python
    measured = machine("numpy")
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with tempfile.TemporaryDirectory() as folder:
        store, arrays = power_law.write(Path(folder))
        settings = {"data.train": store, "data.store": "memory", "model.task": "node"}
        settings |= {"model.name": "sage", "sampling.fanout": power_law.FANOUT}
        config = with_defaults(heptrkx.load_config(None, settings))
        selection = select(config, make_task(config))
        seeds = Seeds(selection.loading, selection.data.train)
        read = SubgraphReader(selection.loading, selection.subgraphs)
        layout = Layout.of(selection.loading.signature, config.model.spec, 1)
        ours: dict[str, Callable[[int, int], int]] = {
            "structure": lambda at, epoch: read_at_once(seeds.sample(0, at, epoch))[0].ends.shape[
                1
            ],
            "features": lambda at, epoch: len(assemble([read(at, epoch)], layout, None).senders),
        }
        command = [python, str(Path(__file__).with_name("pyg_loader.py")), str(arrays)]
        with (
            placed(
                selection.placements,
                selection.data.datasets,
                config.data.shared_dir,
                Team(),
                Launch(),
            ),
            subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1) as peer,
        ):
            assert peer.stdin and peer.stdout
            name = json.loads(peer.stdout.readline() or sys.exit("PyG's loader did not start"))
            rows = []
            for kind, load in ours.items():
                turns = []
                for epoch in range(ROUNDS):
                    began = time.perf_counter()
                    edges = sum(load(at, epoch) for at in range(seeds.samples(0)))
                    mine = [time.perf_counter() - began, edges]
                    peer.stdin.write(f"{kind}\n")
                    turns.append(np.array([mine, json.loads(peer.stdout.readline())]))
                (own, drawn), (theirs, their_edges) = np.median(turns, axis=0) / seeds.samples(0)
                times = (f"{seconds * 1e3:.0f}" for seconds in (own, theirs))
                rows.append([TITLES[kind], *times, f"{theirs / own:.2f}"])
    publish(
        "scale.md",
        "sampler",
        table(["Made", "Ours, ms", "PyG, ms", "Ours is faster by"], rows),
        f"The peer is the `NeighborLoader` of {name}. A sample has {drawn:,.0f} edges in ours and "
        f"{their_edges:,.0f} in PyG's. {measured}",
    )


if __name__ == "__main__":
    main()
