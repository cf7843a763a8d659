"""Time and memory of `build-graphs` on one full raw event, and on random shares of its hits."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import heptrkx
from benchmarks.cases import in_fresh_process
from benchmarks.publish import machine, publish, table
from heptrkx.system.machine import peak_memory

SHARES = (0.25, 0.5, 0.7, 1.0)


def build(raw: Path, output: Path) -> tuple[int, int, float, int]:
    began = time.perf_counter()
    result = heptrkx.build_graphs(raw, output, workers=1, overwrite=True)
    return result["nodes"], result["edges"], time.perf_counter() - began, peak_memory()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("raw", type=Path, help="a folder with one event's -hits.csv")
    raw = parser.parse_args().raw
    hits = pd.read_csv(next(raw.glob("*-hits.csv*")))
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for share in SHARES:
            kept = hits[np.random.default_rng(0).random(len(hits)) < share]
            kept.to_csv(Path(folder, "event-hits.csv.gz"), index=False)
            source = raw if share == 1 else Path(folder)
            nodes, edges, seconds, peak = in_fresh_process(build, source, Path(folder, "out.h5"))
            each = seconds / (len(kept) + edges) * 1e6
            counts = (f"{count:,}" for count in (len(kept), nodes, edges))
            rows.append((*counts, f"{seconds:.2f}", f"{each:.2f}", f"{peak / 1e6:.0f}"))
    header = ["Hits", "In the pixels", "Edges", "Seconds", "µs a hit or edge", "Peak MB"]
    publish("building.md", "building", table(header, rows), machine("numpy"))


if __name__ == "__main__":
    main()
