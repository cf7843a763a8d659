"""pretrained:trackml-full on all the particles of whole events, real and simulated."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import heptrkx
from benchmarks import changed_event
from benchmarks.all_particles import like_a_track, rates, targets_of
from benchmarks.checkouts import ROOT, checked_out
from benchmarks.full_event import PAGE, PILEUP, classical, fake_rate, ours, run, simulate
from benchmarks.pixel_benchmark import figures, outcomes, read, reported_half, trackml_score
from benchmarks.publish import machine, publish, table
from heptrkx.simulation.particles import find_tables
from scripts.make_pretrained import TABLES

MODEL, EVENTS, COPIES, ROUNDS = "pretrained:trackml-full", 4, 4, 3
RATES = ["Efficiency", "Under 0.3 GeV", "At length", "Fake rate"]
ACTS = {"whole": True, "min_pt": 0.15, "impact": 3, "sigma_scattering": 3, "seeds_per_hit": 2}
ACTS |= {"chi2": 25, "fewest_hits": 6}


def percent(shares: list[float]) -> list[str]:
    return [f"{share:.2%}" for share in shares]


def on_one_core(checkout: Path, folder: Path, *options: str) -> tuple[pd.DataFrame, float]:
    """Return the first event's tracks, and the seconds an event."""
    line = [sys.executable, "-m", "heptrkx", "reconstruct", MODEL, "--json", *options]
    line += ["--data", str(folder / "raw"), "-o", str(folder / "hits.csv")]
    core = str(min(os.sched_getaffinity(0)))
    shown = subprocess.check_output(["taskset", "-c", core, *line], cwd=checkout)
    tracks = pd.read_csv(folder / "hits.csv").query("event_id == 0")
    return tracks, json.loads(shown)["seconds_per_event"]


def real_event(file: Path, release: str, folder: Path) -> None:
    (folder / "raw").mkdir()
    for number in range(COPIES):
        for kind in ("hits", "cells"):
            source = file.with_name(file.name.replace("-hits.", f"-{kind}.")).resolve()
            (folder / f"raw/event{number}-{kind}.csv.gz").symlink_to(source)
    fit = f"--tracks={folder / 'tracks.parquet'}"
    with checked_out(release) as earlier:
        contenders: dict[str, tuple[Any, ...]] = {
            "With cells": (ROOT, folder, fit),
            "Without": (ROOT, folder, fit, "--set=data.cells=false"),
            "`tracks.min_pt=0.9`": (ROOT, folder, fit, "--set=tracks.min_pt=0.9"),
            f"Release {release}, which has no fit": (earlier, folder),
        }
        rounds = [[on_one_core(*each) for each in contenders.values()] for _ in range(ROUNDS)]
    rows = []
    for at, name in enumerate(contenders):
        tracks = rounds[0][at][0]
        stiff = figures(reported_half(outcomes(file, tracks, whole=True))).efficiency
        seconds = statistics.median(each[at][1] for each in rounds)
        ratio = statistics.median(each[at][1] / each[-1][1] for each in rounds)
        rows.append(
            [name, *percent([*rates(file, tracks), stiff]), f"{seconds:.2f}", f"{ratio:.2f}"]
        )
    header = [f"{len(reported_half(targets_of(file, tracks))):,} targets", *RATES, "From 1 GeV"]
    header += ["Seconds on one core", "Times the release's"]
    publish(PAGE, "full-real", table(header, rows), machine("numpy"))


def with_faults(file: Path, folder: Path) -> None:
    hits, cells = read(file, "hits").merge(read(file, "truth")), read(file, "cells")
    changes = {
        "Each layer moved by 0.2 mm": lambda x: changed_event.moved(x, 0.2),
        "Each module moved by 0.2 mm": lambda x: changed_event.moved(x, 0.2, "module_id"),
        **dict(list(changed_event.MILD.items())[:3]),
    }
    model, rows = heptrkx.load(MODEL), []
    for name, change in changes.items():
        own = change(hits)
        changed = changed_event.written(file, own, cells, folder)
        found = model.tracks(own, cells[cells["hit_id"].isin(own["hit_id"])])
        rows.append(
            [name, *percent(rates(changed, own[["hit_id"]].assign(track_id=found.track_id)))]
        )
    publish(PAGE, "full-faults", table(["", *RATES], rows))


def narrow_beam(folder: Path) -> None:
    files, model = sorted(folder.glob("*-hits.csv*")), heptrkx.load(MODEL)
    fitted = [model.tracks(read(file, "hits")).to_pandas() for file in files]
    found, by_chance = (pd.concat(map(like_a_track, files, x)) for x in (fitted, fitted[::-1]))
    text = (
        f"Of {len(found):,} such particles {found.mean():.2%} have a track like them. With the two "
        f"events' tracks swapped, {by_chance.mean():.2%} have one by chance."
    )
    publish(PAGE, "narrow-beam", text)


def simulated(folder: Path, tables: list[Path]) -> None:
    usual = simulate(folder / "usual", tables, EVENTS, PILEUP)
    double = simulate(folder / "double", tables, 2, 2 * PILEUP)
    contenders: dict[str, tuple[Any, list[Path], dict[str, Any]]] = {
        "heptrkx": (full_model, usual, {}),
        "ACTS": (classical, usual, ACTS),
        "heptrkx at twice the pile-up": (full_model, double, {}),
    }
    rows = []
    for name, (function, files, given) in contenders.items():
        result = run(function, files, given, 2)
        events = list(zip(files, result.tracks, strict=True))
        scores = [
            statistics.mean(trackml_score(*x, within) for x in events) for within in (np.inf, 1)
        ]
        efficiency = pd.concat(targets_of(*each) for each in events)["found"].mean()
        shares = percent([efficiency, fake_rate(files, result)])
        costs = f"{2 * result.seconds:.2f}", f"{result.peak / 1e6:,.0f}"
        hits = f"{statistics.mean(len(read(file, 'hits')) for file in files):,.0f}"
        rows.append([name, hits, *(f"{x:.3f}" for x in scores), *shares, *costs])
    header = ["", "Hits", "TrackML score", "Born within 1 mm", "Efficiency", "Fake rate"]
    header += ["Seconds on one core", "Peak MB"]
    publish(PAGE, "full-acts", table(header, rows), machine("pyacts"))


def full_model(files: list[Path], overrides: dict[str, Any]) -> Any:
    return ours(files, overrides, MODEL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", help="the commit whose model the times are held against")
    parser.add_argument(
        "raw", type=Path, help="a folder with full-event/, narrow-beam/, particles/"
    )
    arguments = parser.parse_args()
    file = next((arguments.raw / "full-event").glob("*-hits.csv*"))
    with tempfile.TemporaryDirectory() as folder:
        real_event(file, arguments.release, Path(folder))
        with_faults(file, Path(folder))
        narrow_beam(arguments.raw / "narrow-beam")
        # The model has seen none of these tables.
        simulated(Path(folder), find_tables(arguments.raw / "particles")[TABLES:])


if __name__ == "__main__":
    main()
