"""Whole training jobs that take turns on the cores, so that all meet the same machine noise."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

from heptrkx.system.probes import tool_path

_WARM_STEPS = 6


def train_command(launcher: Sequence[str], settings: Sequence[str], folder: str) -> list[str]:
    flags = [f"--set={each}" for each in (*settings, f"output.dir={folder}")]
    return [*launcher, sys.executable, "-m", "heptrkx", "train", "-v", "WARN", *flags]


def environment() -> dict[str, str]:
    return os.environ | {"PATH": tool_path()}


def train(launcher: Sequence[str], settings: Sequence[str]) -> dict:
    """The summary of a job that runs alone, to its end."""
    with tempfile.TemporaryDirectory() as folder:
        command = train_command(launcher, settings, folder)
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment())
        return json.loads(Path(folder, "summary.json").read_text())


class Job:
    """A job whose processes are stopped, except during its turns."""

    def __init__(self, process: subprocess.Popen, folder: str) -> None:
        self.process, self.folder = process, Path(folder)
        self._metrics = self.folder / "metrics.jsonl"
        while len(self._steps()) < _WARM_STEPS:
            if process.poll() is not None:
                raise SystemExit(f"{process.args!r} ended with status {process.returncode}")
            time.sleep(0.2)
        family = psutil.Process(process.pid).children(recursive=True)
        self.workers = family or [psutil.Process(process.pid)]
        self.send(signal.SIGSTOP)

    def send(self, number: int) -> None:
        for worker in self.workers:
            with suppress(psutil.NoSuchProcess):
                worker.send_signal(number)

    def cpu_seconds(self) -> float:
        return sum(sum(worker.cpu_times()[:2]) for worker in self.workers)

    def edges(self) -> int:
        return sum(line["edges"] for line in self._steps())

    def _steps(self) -> list[dict]:
        lines = self._metrics.read_text().splitlines() if self._metrics.exists() else []
        return [json.loads(line) for line in lines if line.endswith("}") and '"valid"' not in line]


@contextmanager
def paused(launcher: Sequence[str], settings: Sequence[str]) -> Iterator[Job]:
    endless = ["train.max_steps=100000", "train.validate_epochs=100000", *settings]
    with tempfile.TemporaryDirectory() as folder:
        command = train_command(launcher, endless, folder)
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, stdout=quiet, stderr=quiet, env=environment()) as process:
            job = Job(process, folder)
            try:
                yield job
            finally:
                job.send(signal.SIGKILL)


def ratio_of(rates: np.ndarray, others: np.ndarray) -> str:
    """Of two cases' means over the rounds, with its standard error."""
    ratio = rates.sum() / others.sum()
    error = np.std(rates - ratio * others) / np.sqrt(len(rates)) / others.mean()
    return f"{ratio:.2f} ± {error:.2f}"


def take_turns(
    cases: Mapping[str, Sequence[Job]], rounds: int, turn: float
) -> dict[str, np.ndarray]:
    """Each case's edges a second, round by round. A case's jobs run together."""
    rates = {name: np.zeros(rounds) for name in cases}
    for number in range(rounds):
        for name, jobs in cases.items():
            before, began = sum(job.edges() for job in jobs), time.perf_counter()
            with ExitStack() as stack:
                for job in jobs:
                    job.send(signal.SIGCONT)
                    stack.callback(job.send, signal.SIGSTOP)
                time.sleep(turn)
            seconds = time.perf_counter() - began
            rates[name][number] = (sum(job.edges() for job in jobs) - before) / seconds
    return rates
