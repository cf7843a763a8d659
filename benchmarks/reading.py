"""Reading a real event's hits and cells from CSV, beside pyarrow alone on the same files."""

import argparse
import gzip
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from pyarrow import csv

from benchmarks.publish import machine, publish, table
from heptrkx.data.hits.reading import require_raw
from heptrkx.settings.data import DataSettings

ROUNDS = 21


def seconds_of(read: Callable[[], object]) -> float:
    began = time.perf_counter()
    read()
    return time.perf_counter() - began


def measured(files: list[Path]) -> list[str]:
    def ours() -> object:
        raw = require_raw(files[0], DataSettings()).without_truth()
        (event,) = raw.read(raw.inputs[0], DataSettings())
        assert event.hits.clusters is not None
        return event

    def alone() -> object:
        return [csv.read_csv(file) for file in files]

    rounds = [(seconds_of(ours), seconds_of(alone)) for _ in range(ROUNDS)]
    own, theirs = map(statistics.median, zip(*rounds, strict=True))
    return [f"{1000 * own:.0f}", f"{1000 * theirs:.0f}", f"{own / theirs:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("event", type=Path, help="a folder with -hits.csv.gz and -cells.csv.gz")
    event = parser.parse_args().event
    packed = [next(event.glob(f"*-{kind}.csv.gz")) for kind in ("hits", "cells")]
    with tempfile.TemporaryDirectory() as folder:
        plain = [Path(folder, file.stem) for file in packed]
        for file, copy in zip(packed, plain, strict=True):
            copy.write_bytes(gzip.decompress(file.read_bytes()))
        rows = [["`.csv`", *measured(plain)], ["`.csv.gz`", *measured(packed)]]
    header = ["", "heptrkx, ms", "pyarrow alone, ms", "Ratio"]
    publish("building.md", "reading", table(header, rows), machine("pyarrow"))


if __name__ == "__main__":
    main()
