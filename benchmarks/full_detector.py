"""pretrained:trackml-full on whole events: a real one, and simulated ones beside ACTS."""

import argparse
import functools
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.full_event import (
    HEADER,
    PAGE,
    PILEUP,
    Result,
    classical,
    fake_rate,
    fake_rate_in_reported_half,
    ours,
    run,
    shares,
    simulate,
)
from benchmarks.pixel_benchmark import figures, outcomes, reported_half, trackml_score
from benchmarks.publish import machine, publish, table
from heptrkx.simulation.particles import find_tables
from scripts.make_pretrained import TABLES

EVENTS = 6
OURS = functools.partial(ours, model="pretrained:trackml-full")
FOR_SPEED = {"whole": True, "min_pt": 0.9, "shared_hits": 1}
FOR_EFFICIENCY = FOR_SPEED | {"impact": 10, "sigma_scattering": 3, "seeds_per_hit": 1, "chi2": 30}


def real_event(file: Path) -> None:
    rows = []
    for name, cells in (("With cells", True), ("Without", False)):
        result = run(OURS, [file], {"data.cells": cells}, 1)
        found = figures(reported_half(outcomes(file, result.tracks[0], whole=True)))
        rates = shares(found, fake_rate_in_reported_half(file, result))
        rows.append((name, *rates, f"{result.seconds:.2f}", f"{result.peak / 1e6:,.0f}"))
    header = [f"{found.targets} targets", *HEADER, "Seconds, whole event", "Peak MB"]
    publish(PAGE, "full-real", table(header, rows), machine("tensorflow"))


def beside_acts(files: list[Path]) -> None:
    contenders: dict[str, tuple[Callable[..., Result], dict[str, Any]]] = {
        "heptrkx": (OURS, {}),
        "ACTS tuned for speed": (classical, FOR_SPEED),
        "ACTS tuned for efficiency": (classical, FOR_EFFICIENCY),
    }
    rows = []
    for name, (function, given) in contenders.items():
        result = run(function, files, given, 2)
        events = list(zip(files, result.tracks, strict=True))
        found = figures(pd.concat(outcomes(*each, whole=True) for each in events))
        score = statistics.mean(trackml_score(*each) for each in events)
        rates = shares(found, fake_rate(files, result, whole=True))
        rows.append((name, *rates, f"{score:.3f}", f"{1 / result.seconds:.2f}"))
    header = [f"{found.targets:,} targets", *HEADER, "TrackML score", "Events a second"]
    publish(PAGE, "full-acts", table(header, rows), machine("pyacts"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("raw", type=Path, help="a folder with full-event/ and particles/")
    raw = parser.parse_args().raw
    real_event(next((raw / "full-event").glob("*-hits.csv*")))
    tables = find_tables(raw / "particles")[TABLES:]  # the model has seen none of these
    with tempfile.TemporaryDirectory() as folder:
        beside_acts(simulate(Path(folder), tables, EVENTS, PILEUP, "solenoid"))


if __name__ == "__main__":
    main()
