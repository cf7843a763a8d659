"""pretrained:trackml-pixel on whole events: a real one, and simulated ones beside ACTS."""

import argparse
import logging
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import heptrkx
from benchmarks.pixel_benchmark import Figures, all_tracks, figures, outcomes, reported_half
from benchmarks.publish import machine, publish, table
from heptrkx.simulation.particles import find_tables
from heptrkx.system.cache import cache_dir
from heptrkx.system.machine import peak_memory
from scripts.make_pretrained import CONFIGS, RECIPES, TABLES, WIDE

MODEL, PAGE = "pretrained:trackml-pixel", "pretrained.md"
CONFIG = CONFIGS / RECIPES["trackml-pixel"]
PILEUP = WIDE["pileup"]  # which gives about the real event's pixel hits
EVENTS, ROUNDS = 8, 3
HEADER = ["Efficiency", "Born within 1 mm", "Born further out", "Perfect"]
HEADER += ["Fake rate", "Among the targets' tracks"]


class Result(NamedTuple):
    tracks: list[pd.DataFrame]  # of each event
    seconds: float  # an event
    peak: int


def ours(files: Sequence[Path], overrides: dict[str, Any], model: str = MODEL) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "tracks.csv")
        seconds = heptrkx.reconstruct(model, files, output, overrides=overrides)[
            "seconds_per_event"
        ]
        peak = peak_memory()
        return Result([own for _, own in pd.read_csv(output).groupby("event_id")], seconds, peak)


def classical(files: Sequence[Path], tuning: dict[str, Any]) -> Result:
    from benchmarks.acts_chain import Tuning, find_tracks

    return Result(*find_tracks(files, Tuning(**tuning)), peak_memory())


def peak_of(command: str, files: Sequence[Path]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels").symlink_to(cache_dir("kernels"))
        os.environ["HEPTRKX_CACHE"] = folder
        if command == "train":
            short = {
                "build.filter_steps": 200,
                "train.max_steps": 50,
                "output.dir": f"{folder}/run",
            }
            heptrkx.train(CONFIG, {"data.train": list(files)} | short)
        elif command == "evaluate":
            heptrkx.evaluate(MODEL, files)
        else:
            heptrkx.reconstruct(MODEL, files, Path(folder, "tracks.csv"))
    return peak_memory()


def on_cores(cores: set[int], function: Callable[..., Any], *arguments: Any) -> Any:
    os.sched_setaffinity(0, cores)
    logging.disable(logging.WARNING)
    return function(*arguments)


def at_once(*jobs: tuple[Any, ...]) -> list[Any]:
    """Each in a fresh process: its cores, a function, and that function's arguments."""
    with ProcessPoolExecutor(len(jobs), multiprocessing.get_context("spawn")) as pool:
        return [task.result() for task in [pool.submit(on_cores, *job) for job in jobs]]


def run(function: Callable[..., Result], files: list[Path], given: Any, processes: int) -> Result:
    """On two cores: in one process, or in one on each with half of the events."""
    cores, half = sorted(os.sched_getaffinity(0))[:2], len(files) // 2
    if processes == 1:
        return at_once((set(cores), function, files, given))[0]
    one, other = at_once(
        ({cores[0]}, function, files[:half], given), ({cores[1]}, function, files[half:], given)
    )
    seconds = 1 / (1 / one.seconds + 1 / other.seconds)
    return Result(one.tracks + other.tracks, seconds, max(one.peak, other.peak))


def scored(files: Sequence[Path], result: Result) -> pd.DataFrame:
    return pd.concat(outcomes(*pair) for pair in zip(files, result.tracks, strict=True))


def fake_rate(files: Sequence[Path], result: Result, whole: bool = False) -> float:
    events = zip(files, result.tracks, strict=True)
    return pd.concat(all_tracks(*each, whole) for each in events)["fake"].mean()


def fake_rate_in_reported_half(file: Path, result: Result) -> float:
    return all_tracks(file, result.tracks[0]).query("y >= 0")["fake"].mean()


def shares(found: Figures, fakes: float) -> list[str]:
    each = found.efficiency, found.prompt, found.displaced, found.perfect, fakes, found.fake_rate
    return [f"{share:.2%}" for share in each]


def simulate(folder: Path, tables: list[Path], events: int, pileup: float) -> list[Path]:
    settings = {"simulation": WIDE | {"pileup": pileup, "field": "solenoid"}}
    heptrkx.simulate(
        folder,
        events,
        seed=100,
        raw=True,
        generator="acts",
        particles_from=tables,
        overrides=settings,
    )
    return sorted(folder.glob("*-hits.csv"))


def real_event(file: Path) -> None:
    rows = []
    for name, cells in (("With cells", True), ("Without", False)):
        results = [run(ours, [file], {"data.cells": cells}, 1) for _ in range(ROUNDS)]
        found = figures(reported_half(scored([file], results[0])))
        seconds = statistics.median(result.seconds for result in results)
        rates = shares(found, fake_rate_in_reported_half(file, results[0]))
        rows.append((name, *rates, f"{seconds:.2f}", f"{results[0].peak / 1e6:,.0f}"))
    header = [f"{found.targets} targets", *HEADER, "Seconds, whole event", "Peak MB"]
    publish(PAGE, "real", table(header, rows), machine("tensorflow"))


def beside_acts(files: list[Path]) -> None:
    contenders: dict[str, tuple[Callable[..., Result], dict[str, Any], int]] = {
        "heptrkx, a process a core": (ours, {}, 2),
        "heptrkx with `tracks.min_pt=0.9`, likewise": (ours, {"tracks.min_pt": 0.9}, 2),
        "heptrkx without cells, likewise": (ours, {"data.cells": False}, 2),
        "ACTS tuned for speed, likewise": (classical, {}, 2),
        "ACTS tuned for efficiency, likewise": (
            classical,
            {"sigma_scattering": 3, "seeds_per_hit": 1},
            2,
        ),
    }
    rounds = [
        {name: run(each[0], files, each[1], each[2]) for name, each in contenders.items()}
        for _ in range(ROUNDS)
    ]
    rows = []
    for name, result in rounds[0].items():
        found = figures(scored(files, result))
        rate = statistics.median(1 / each[name].seconds for each in rounds)
        rows.append((name, *shares(found, fake_rate(files, result)), f"{rate:.2f}"))
    header = [f"{found.targets:,} targets", *HEADER, "Events a second"]
    stages = at_once((os.sched_getaffinity(0), heptrkx.evaluate, MODEL, files))[0]["tracks"][
        "stages"
    ]
    left = ", ".join(f"{x['stage'].replace('_', ' ')} {x['efficiency']:.2%}" for x in stages)
    paragraphs = table(header, rows), f"What heptrkx has left after each stage: {left}."
    publish(PAGE, "acts", *paragraphs, machine("pyacts"))


def growth(folder: Path, usual: list[Path]) -> None:
    (copies := folder / "copies").mkdir()
    for number in range(40):
        own = usual[number % 4]
        for file in own.parent.glob(own.name.replace("-hits", "-*")):
            (copies / f"event{number:09d}-{file.name.partition('-')[2]}").symlink_to(file)
    every, peaks = sorted(copies.glob("*-hits.csv")), []
    for command in ("reconstruct", "evaluate", "train"):
        own_peaks = (
            at_once((os.sched_getaffinity(0), peak_of, command, every[:n]))[0] for n in (4, 40)
        )
        peaks.append((f"`{command}`", *(f"{peak / 1e6:,.0f}" for peak in own_peaks)))
    publish(PAGE, "growth", table(["Peak MB", "4 events", "40 events"], peaks))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("raw", type=Path, help="a folder with full-event/ and particles/")
    parser.add_argument("--only", choices=("real", "acts", "growth"))
    arguments = parser.parse_args()
    tables = find_tables(arguments.raw / "particles")[TABLES:]  # the model has seen none of these
    if arguments.only in (None, "real"):
        real_event(next((arguments.raw / "full-event").glob("*-hits.csv*")))
    if arguments.only == "real":
        return
    with tempfile.TemporaryDirectory() as folder:
        files = simulate(Path(folder, "usual"), tables, EVENTS, PILEUP)
        if arguments.only in (None, "acts"):
            beside_acts(files)
        if arguments.only in (None, "growth"):
            growth(Path(folder), files)


if __name__ == "__main__":
    main()
