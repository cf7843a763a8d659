"""Cases as processes of their own, so that none inherits another's threads, allocator or memory."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar
from unittest.mock import patch

import numpy as np

from benchmarks import steppers
from heptrkx.data.opening import open_dataset
from heptrkx.event.graph import EventGraph
from heptrkx.planning.ladder import Shape, fit_ladder
from heptrkx.settings.data import DataSettings
from heptrkx.settings.loading import load_config, with_defaults
from heptrkx.settings.recipe import with_plain_recipe
from heptrkx.settings.sections import Config, SimulationSettings
from heptrkx.simulation.simulator import simulated_graphs

T = TypeVar("T")
Environment = dict[str, str]

REAL_EVENTS, LARGE = 6, 400_000
REAL_GRAPHS, LARGE_EVENT = "Real graphs", f"Event of {LARGE:,} edges"

_EDGES_A_PARTICLE = 51  # in the simulator, from some 2,000 particles up


class Case(NamedTuple):
    kind: str  # ours, stock, torch, pyg or matmul
    settings: dict[str, Any]
    variant: tuple[str, ...] = ()  # of torch and pyg: compiled, checkpointed, factored

    @property
    def config(self) -> Config:
        settings = {"train.optimiser": "adam"} | self.settings  # which every peer has
        return with_plain_recipe(with_defaults(load_config(None, settings)))


MATMUL = Case("matmul", {})


def fresh_process() -> ProcessPoolExecutor:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    with fresh_process() as process:
        return process.submit(function, *arguments).result()


def real_events(folder: Path) -> tuple[list[EventGraph], list[Shape]]:
    """A few, evenly spaced by size, and the ladder that XLA would have for all of them."""
    dataset = open_dataset(folder, DataSettings())
    middles = ((np.arange(REAL_EVENTS) + 0.5) / REAL_EVENTS * len(dataset)).astype(int)
    events = [dataset.read(event) for event in np.argsort(dataset.n_edges)[middles]]
    return events, fit_ladder(dataset.n_nodes, dataset.n_edges, 6)


def simulated_event(edges: int) -> EventGraph:
    """A whole event with at least this many edges and few more, in the store's edge order."""
    # Edges grow as the square of the particles, until the simulator starts to thin them.
    particles = max(20, edges // _EDGES_A_PARTICLE, round((edges * 30) ** 0.5))
    while True:
        graph = next(simulated_graphs(SimulationSettings(events=1, particles=particles, spread=0)))
        if graph.n_edges >= edges:
            return graph.take_edges(np.argsort(graph.receivers, kind="stable"))
        particles += 1 + particles // 100


def make_stepper(case: Case, ladder: Sequence[Shape], weights: Any) -> steppers.Stepper:
    if case.kind == "ours":
        return steppers.ours(case.config, list(ladder))
    if case.kind == "stock":
        return steppers.stock(case.config)
    if case.kind == "matmul":
        return steppers.matmul()
    return (steppers.pyg if case.kind == "pyg" else steppers.pytorch)(
        case.config, weights, case.variant
    )


def weights_for(case: Case) -> Any:
    return steppers.first_weights(case.config) if case.kind in ("torch", "pyg") else None


class Worker:
    """A warm process that is stopped between its turns, so that its threads cannot spin then."""

    _pid: int

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.kill(self._pid, signal.SIGCONT)
        self._close()

    def seconds(self, event: int) -> float:
        os.kill(self._pid, signal.SIGCONT)
        seconds = self._take_turn(event)
        os.kill(self._pid, signal.SIGSTOP)
        return seconds

    def _take_turn(self, event: int) -> float:
        raise NotImplementedError

    def _close(self) -> None:
        raise NotImplementedError


class StepWorker(Worker):
    """A case that has taken a training step on each event."""

    def __init__(
        self,
        case: Case,
        events: Sequence[Any],
        ladder: Sequence[Shape] = (),
        environment: Environment | None = None,
    ) -> None:
        weights, self._process = weights_for(case), fresh_process()
        with patch.dict(os.environ, environment or {}):
            self._pid = self._process.submit(os.getpid).result()
        started = self._process.submit(_start, case, events, ladder, weights)
        self.first_logits, self.first_loss = started.result()
        os.kill(self._pid, signal.SIGSTOP)

    def _take_turn(self, event: int) -> float:
        return self._process.submit(_timed, event).result()

    def _close(self) -> None:
        self._process.shutdown()


def interleave(turns: Mapping[Any, tuple[Worker, Sequence[int]]], rounds: int) -> dict[Any, float]:
    """Seconds for each case's events: cases take turns event by event, and medians are summed."""
    times: dict[Any, np.ndarray] = {
        k: np.zeros((rounds, len(events))) for k, (_, events) in turns.items()
    }
    for number in range(rounds):
        for at in range(max(table.shape[1] for table in times.values())):
            for name, (worker, events) in turns.items():
                if at < len(events):
                    times[name][number, at] = worker.seconds(events[at])
    return {name: float(np.median(table, axis=0).sum()) for name, table in times.items()}


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


_state: dict[str, Any] = {}  # in a StepWorker's process


def _start(
    case: Case, events: Sequence[Any], ladder: Sequence[Shape], weights: Any
) -> tuple[np.ndarray | None, float]:
    stepper = make_stepper(case, ladder, weights)
    _state.update(step=stepper.step, inputs=list(map(stepper.prepare, events)))
    logits = stepper.logits(_state["inputs"][0]) if stepper.logits else None
    losses = list(map(stepper.step, _state["inputs"]))
    return logits, losses[0]


def _timed(event: int) -> float:
    began = time.perf_counter()
    _state["step"](_state["inputs"][event])
    return time.perf_counter() - began
