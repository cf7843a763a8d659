"""Scoring by the default model: this checkout, a release, and onnxruntime on our export."""

import dataclasses
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import heptrkx
from benchmarks.cases import Environment, Worker, in_fresh_process, interleave
from benchmarks.checkouts import OURS, ROOT
from benchmarks.publish import machine, publish, table
from benchmarks.tuning import best_settings
from heptrkx.graph import EventGraph

ROUNDS = 7
ONNX = "onnxruntime"


class ScoringWorker(Worker):
    """It takes a store's graphs in their order, and has scored the first `warm` of them."""

    def __init__(self, model: Path, store: Path, warm: int, environment: Environment) -> None:
        script = Path(__file__).with_name("scoring_job.py")
        with tempfile.TemporaryDirectory() as folder:
            scores = Path(folder, "scores.npy")
            self._job = subprocess.Popen(
                [sys.executable, script, model, store, scores],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
                text=True,
            )
            self._pid = self._job.pid
            for event in range(warm):
                self.seconds(event)
            self.first_scores = np.load(scores)

    def _take_turn(self, event: int) -> float:
        assert self._job.stdin and self._job.stdout
        print(file=self._job.stdin, flush=True)
        return float(self._job.stdout.readline())

    def _close(self) -> None:
        self._job.communicate()


def run(data: Path, sets: Mapping[str, Sequence[EventGraph]], release: str, package: Path) -> None:
    """`package` is where the release's is. It trains the run, which all then score with."""
    with tempfile.TemporaryDirectory() as temporary:
        trained, exported = Path(temporary, "run"), Path(temporary, "model.onnx")
        settings = f"data.train={data}", "train.max_steps=20", f"output.dir={trained}"
        command = [sys.executable, "-m", "heptrkx", "train", *(f"--set={x}" for x in settings)]
        subprocess.run(command, cwd=package, check=True, capture_output=True)
        in_fresh_process(heptrkx.export, trained, exported)
        rates, chosen = {}, {}
        for name, events in sets.items():
            one = repeated(events[len(events) // 2 :][:1], Path(temporary, f"one of {name}.h5"))
            chosen[name], best = best_settings(
                ONNX,
                lambda each, one=one: ScoringWorker(exported, one, 2, each),  # type: ignore[misc]
            )
            cases: dict[str, tuple[Path, Environment]] = {
                OURS: (trained, {}),
                release: (trained, {"PYTHONPATH": str(package)}),
                ONNX: (exported, best),
            }
            rates[name] = measure(cases, events, repeated(events, Path(temporary, f"{name}.h5")))
    report(rates, chosen)


def repeated(events: Sequence[EventGraph], path: Path) -> Path:
    """A store with the events again and again: to warm up, and for each round."""
    graphs = [*events] * (ROUNDS + 3)
    heptrkx.convert([dataclasses.replace(g, name=f"{at:04}") for at, g in enumerate(graphs)], path)
    return path


def measure(
    cases: Mapping[str, tuple[Path, Environment]], events: Sequence[EventGraph], store: Path
) -> dict[str, float]:
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(ScoringWorker(model, store, 2 * len(events), environment))
            for name, (model, environment) in cases.items()
        }
        for name, worker in workers.items():
            if (gap := np.abs(worker.first_scores - workers[OURS].first_scores).max()) > 1e-3:
                raise SystemExit(f"the scores of {name} differ from ours by up to {gap}")
        seconds = interleave({k: (w, range(len(events))) for k, w in workers.items()}, ROUNDS)
    return {name: sum(graph.n_edges for graph in events) / each for name, each in seconds.items()}


def report(rates: Mapping[str, Mapping[str, float]], chosen: Mapping[str, str]) -> None:
    header = [cell for name in rates for cell in (f"{name}, edges/s", "Ours is faster by")]
    rows = [
        [
            case,
            *(x for r in rates.values() for x in (f"{r[case]:,.0f}", f"{r[OURS] / r[case]:.2f}")),
        ]
        for case in next(iter(rates.values()))
    ]
    settings = "; ".join(f"{words} for the {name.lower()}" for name, words in chosen.items())
    publish(
        "speed.md",
        "inference",
        table(["Scored by", *header], rows),
        f"onnxruntime was fastest with {settings}. {machine('tensorflow', 'onnxruntime')}",
    )
