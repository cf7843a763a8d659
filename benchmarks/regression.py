"""Print this checkout's speed beside another commit's: training, scoring and the time to start."""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, chdir
from pathlib import Path

import numpy as np

import heptrkx
from benchmarks import inference
from benchmarks.cases import LARGE, LARGE_EVENT, REAL_GRAPHS, simulated_event
from benchmarks.checkouts import OURS, ROOT, checked_out
from benchmarks.publish import machine, table
from benchmarks.turns import environment, paused, ratio_of, take_turns, train_command

ROUNDS, STARTS = 24, 3
PRETRAINED = "pretrained:trackml-pixel", "pretrained:trackml-full"
_RECONSTRUCT = """
import atexit, runpy
from heptrkx.system.machine import peak_memory
atexit.register(lambda: print(peak_memory()))
runpy.run_module("heptrkx", run_name="__main__")
"""
SAMPLE = f"data.valid={ROOT / 'data/sample.h5'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="such as a release")
    parser.add_argument("data", type=Path, help="a folder with train/ and valid/")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="of the training jobs' turns")
    arguments = parser.parse_args()
    data, release = arguments.data.resolve(), f"Commit {arguments.commit}"
    large = simulated_event(LARGE)
    with checked_out(arguments.commit) as package, tempfile.TemporaryDirectory() as folder:
        packages = {release: package, OURS: ROOT}
        heptrkx.convert([large], store := Path(folder, "large.h5"))
        training(packages, data / "train", store, arguments.rounds)
        print(*inference.compared(data / "train", packages), sep="\n\n", end="\n\n")
        starting(packages, data)
        reconstructing(packages, data.parent / "raw/full-event")


def training(packages: Mapping[str, Path], real: Path, large: Path, rounds: int) -> None:
    cases = {  # the settings, and seconds a turn
        REAL_GRAPHS: ([f"data.train={real}"], 0.6),
        LARGE_EVENT: ([f"data.train={large}"], 1.5),
        f"{REAL_GRAPHS}, reversible": ([f"data.train={real}", "model.reversible=true"], 0.5),
    }
    rows = []
    for name, (settings, turn) in cases.items():
        with ExitStack() as stack:
            jobs = {}
            for side, package in packages.items():
                with chdir(package):
                    jobs[side] = [stack.enter_context(paused([], [*settings, SAMPLE]))]
            (job,) = jobs[OURS]
            before, edges = job.cpu_seconds(), job.edges()
            theirs, ours = take_turns(jobs, rounds, turn).values()
            cores = (job.cpu_seconds() - before) * ours.mean() / (job.edges() - edges)
        rates = f"{theirs.mean():,.0f}", f"{ours.mean():,.0f}", ratio_of(ours, theirs)
        rows.append([name, *rates, f"{cores:.2f}"])
    header = ["`heptrkx train`, edges/s", *packages, "Ratio", "Cores that ours keeps busy"]
    print(table(header, rows), machine("tensorflow"), sep="\n\n", end="\n\n")


def starting(packages: Mapping[str, Path], data: Path) -> None:
    """Medians, with the op compiled and the data converted already."""
    times: dict[str, list[list[float]]] = {name: [] for name in packages}
    imports = []
    for _ in range(STARTS):
        for name, package in packages.items():
            with tempfile.TemporaryDirectory() as folder, chdir(package):
                times[name].append(first_step_and_event(data, Path(folder)))
        imports.append(seconds_until(lambda: False, [sys.executable, "-c", "import tensorflow"]))
    rows = [[name, *np.median(each, axis=0).round(1)] for name, each in times.items()]
    header = ["Seconds from the command", "To the first step", "To the first scored event"]
    print(table(header, rows), end="\n\n")
    print(f"A process that only imports TensorFlow takes {np.median(imports):.1f} s to its end.")


def reconstructing(packages: Mapping[str, Path], event: Path) -> None:
    """Medians, of whole processes. The first round compiles what is left to first use."""
    figures: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for _, model, name in itertools.product(range(1 + STARTS), PRETRAINED, packages):
        with tempfile.TemporaryDirectory() as folder, chdir(packages[name]):
            command = [sys.executable, "-c", _RECONSTRUCT, "reconstruct", model, f"--data={event}"]
            began = time.perf_counter()
            said = subprocess.run(
                [*command, f"-o{folder}/tracks.csv"], capture_output=True, check=True
            )
            seconds, peak = time.perf_counter() - began, int(said.stdout.split()[-1]) / 1e6
        figures.setdefault((model, name), []).append((seconds, peak))
    rows = [[*key, *np.median(each[1:], axis=0).round(2)] for key, each in figures.items()]
    print("", table(["`heptrkx reconstruct`", "By", "Seconds", "Peak MB"], rows), sep="\n")


def first_step_and_event(data: Path, folder: Path) -> list[float]:
    run, scores = folder / "run", folder / "scores"
    metrics = run / "metrics.jsonl"
    train = train_command(
        [], [f"data.train={data / 'train'}", SAMPLE, "train.max_steps=1"], str(run)
    )
    predict = [sys.executable, "-m", "heptrkx", "predict", str(run), f"--data={data / 'valid'}"]
    return [
        seconds_until(lambda: metrics.exists() and metrics.stat().st_size > 0, train),
        seconds_until(lambda: any(scores.glob("*.npz")), [*predict, f"--output={scores}"]),
    ]


def seconds_until(happened: Callable[[], bool], command: Sequence[str]) -> float:
    """Or until the command ends, which it is left to do."""
    began, quiet = time.perf_counter(), subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, env=environment()) as process:
        while process.poll() is None and not happened():
            time.sleep(0.02)
        seconds = time.perf_counter() - began
    if process.returncode:
        raise SystemExit(f"{command} ended with status {process.returncode}")
    return seconds


if __name__ == "__main__":
    main()
