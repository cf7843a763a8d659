"""Scoring by the default model, beside onnxruntime on our export."""

import argparse
import dataclasses
import functools
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

import heptrkx
from benchmarks.cases import (
    LARGE,
    LARGE_EVENT,
    REAL_GRAPHS,
    Environment,
    Worker,
    in_fresh_process,
    interleave,
    real_events,
    simulated_event,
)
from benchmarks.checkouts import OURS, ROOT
from benchmarks.publish import machine, publish, table
from benchmarks.tuning import Settings, best_settings
from benchmarks.turns import train_command
from heptrkx.event.graph import EventGraph

ROUNDS = 5
ONNX = "onnxruntime"


class Turn(NamedTuple):
    """In graphs. Those that a scorer may have worked ahead on come first, and are not timed."""

    untimed: int
    timed: int


class ScoringWorker(Worker):
    """It takes a store's graphs in their order, and has had one turn. Its seconds are a graph's."""

    def __init__(self, model: Path, store: Path, turn: Turn, environment: Environment) -> None:
        script = Path(__file__).with_name("scoring_job.py")
        with tempfile.TemporaryDirectory() as folder:
            scores = Path(folder, "scores.npy")
            self._job = subprocess.Popen(
                [sys.executable, script, model, store, scores, *map(str, turn)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
                text=True,
            )
            self._pid = self._job.pid
            self.seconds(0)
            self.first_scores = np.load(scores)

    def _take_turn(self, event: int) -> float:
        assert self._job.stdin and self._job.stdout
        print(file=self._job.stdin, flush=True)
        return float(self._job.stdout.readline())

    def _close(self) -> None:
        self._job.communicate()


def compared(data: Path, packages: Mapping[str, Path]) -> list[str]:
    """Return a table and its note. The first package trains the run that all score with."""
    sets = {REAL_GRAPHS: real_events(data)[0], LARGE_EVENT: [simulated_event(LARGE)]}
    package = next(iter(packages.values()))
    with tempfile.TemporaryDirectory() as temporary:
        trained, exported = Path(temporary, "run"), Path(temporary, "model.onnx")
        command = train_command([], [f"data.train={data}", "train.max_steps=20"], str(trained))
        subprocess.run(command, cwd=package, check=True, capture_output=True)
        in_fresh_process(heptrkx.export, trained, exported)
        rates, chosen = {}, {}
        for name, events in sets.items():
            turn = Turn(6, 18) if len(events) > 1 else Turn(4, 6)
            store = repeated(events, (ROUNDS + 2) * sum(turn), Path(temporary, f"{name}.h5"))
            start_onnx = functools.partial(ScoringWorker, exported, store, Turn(0, len(events)))
            chosen[name] = best_settings(ONNX, start_onnx)
            with ExitStack() as stack:
                workers = {
                    side: stack.enter_context(
                        ScoringWorker(trained, store, turn, {"PYTHONPATH": str(path)})
                    )
                    for side, path in packages.items()
                }
                workers[ONNX] = stack.enter_context(start_onnx(chosen[name].environment))
                rates[name] = measure(workers, events)
    return report(rates, chosen)


def repeated(events: Sequence[EventGraph], count: int, path: Path) -> Path:
    """A store with the events again and again."""
    graphs = itertools.islice(itertools.cycle(events), count)
    heptrkx.convert([dataclasses.replace(g, name=f"{at:04}") for at, g in enumerate(graphs)], path)
    return path


def measure(workers: Mapping[str, ScoringWorker], events: Sequence[EventGraph]) -> dict[str, float]:
    for name, worker in workers.items():
        if (gap := np.abs(worker.first_scores - workers[OURS].first_scores).max()) > 1e-3:
            raise SystemExit(f"the scores of {name} differ from ours by up to {gap}")
    seconds = interleave({name: (worker, [0]) for name, worker in workers.items()}, ROUNDS)
    edges = sum(graph.n_edges for graph in events) / len(events)
    return {name: edges / each for name, each in seconds.items()}


def report(rates: Mapping[str, Mapping[str, float]], chosen: Mapping[str, Settings]) -> list[str]:
    header = [cell for name in rates for cell in (f"{name}, edges/s", "Ours is faster by")]
    rows = [
        [
            case,
            *(x for r in rates.values() for x in (f"{r[case]:,.0f}", f"{r[OURS] / r[case]:.2f}")),
        ]
        for case in next(iter(rates.values()))
    ]
    settings = "; ".join(f"{words} for the {name.lower()}" for name, words in chosen.items())
    note = f"onnxruntime was fastest with {settings}. {machine('tensorflow', 'onnxruntime')}"
    return [table(["Scored by", *header], rows), note]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train/")
    train = parser.parse_args().data.resolve() / "train"
    publish(
        "speed.md",
        "inference",
        *(x.replace(OURS, "heptrkx") for x in compared(train, {OURS: ROOT})),
    )
