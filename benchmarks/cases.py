"""Cases as processes of their own, so that none inherits another's threads, allocator or memory."""

import multiprocessing
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from benchmarks import steppers
from heptrkx.graph import EventGraph
from heptrkx.planning.ladder import Shape
from heptrkx.settings.loading import load_config, with_model_defaults
from heptrkx.settings.sections import Config, SimulationSettings
from heptrkx.simulation.simulator import simulated_graphs

T = TypeVar("T")

_EDGES_A_PARTICLE = 51  # in the simulator, from some 2,000 particles up


class Case(NamedTuple):
    kind: str  # ours, stock, or torch's eager, compile or checkpoint
    settings: dict[str, Any]

    @property
    def config(self) -> Config:
        return with_model_defaults(load_config(None, self.settings))


def fresh_process() -> ProcessPoolExecutor:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    with fresh_process() as process:
        return process.submit(function, *arguments).result()


def simulated_event(edges: int) -> EventGraph:
    """A whole event with at least this many edges and few more, in the store's edge order."""
    # Edges grow as the square of the particles, until the simulator starts to thin them.
    particles = max(20, edges // _EDGES_A_PARTICLE, round((edges * 30) ** 0.5))
    while True:
        graph = next(simulated_graphs(SimulationSettings(events=1, particles=particles, spread=0)))
        if graph.n_edges >= edges:
            return graph.take_edges(np.argsort(graph.receivers, kind="stable"))
        particles += 1 + particles // 100


def make_stepper(case: Case, ladder: list[Shape], weights: Any) -> steppers.Stepper:
    if case.kind == "ours":
        return steppers.ours(case.config, ladder)
    if case.kind == "stock":
        return steppers.stock(case.config)
    return steppers.pytorch(case.config, weights, case.kind)


def weights_for(case: Case) -> Any:
    """Made apart, so that PyTorch's process never loads TensorFlow."""
    return (
        None
        if case.kind in ("ours", "stock")
        else in_fresh_process(steppers.first_weights, case.config)
    )


class Worker:
    """A case that stays warm between turns, and has taken a step on each event."""

    def __init__(self, case: Case, events: Sequence[EventGraph], ladder: list[Shape]) -> None:
        self._process = fresh_process()
        self.first_loss = self._process.submit(
            _start, case, events, ladder, weights_for(case)
        ).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.shutdown()

    def seconds(self, event: int) -> float:
        time.sleep(0.05)  # the last case's threads stop spinning
        return self._process.submit(_timed, event).result()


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


_state: dict[str, Any] = {}  # in a Worker's process


def _start(case: Case, events: Sequence[EventGraph], ladder: list[Shape], weights: Any) -> float:
    stepper = make_stepper(case, ladder, weights)
    _state.update(step=stepper.step, inputs=list(map(stepper.prepare, events)))
    losses = list(map(stepper.step, _state["inputs"]))
    return losses[0]


def _timed(event: int) -> float:
    began = time.perf_counter()
    _state["step"](_state["inputs"][event])
    return time.perf_counter() - began
