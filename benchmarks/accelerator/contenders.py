"""Timing our step and its peers. Each is run in a process of its own."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.accelerator.exported import CHECKED_STEPS, ExportedStep
from heptrkx.event.graph import EventGraph
from heptrkx.system.machine import peak_memory

PEERS = {
    "PyG, plain": (False, False),
    "PyG, factored": (True, False),
    "PyG, plain, torch.compile": (False, True),
    "PyG, factored, torch.compile": (True, True),
}
_ROUNDS = 5


class Result(NamedTuple):
    device: str
    seconds: float  # a step
    peak: int  # bytes of the accelerator's memory, or on a CPU of the whole process
    loss_error: float  # the largest, relative to the CPU's, over the checked steps
    gradient_error: float | None = None  # of the first step, likewise


def ours(folder: Path, platform: str, seconds: float, trace: Path | None) -> Result:
    import jax

    jax.config.update("jax_platforms", {"gpu": "cuda"}.get(platform, platform))
    from benchmarks.accelerator import on_jax

    step, device = ExportedStep.load(folder), jax.devices()[0]
    compiled = on_jax.compile_step(step, device)
    take_step = on_jax.stepper(step, compiled)
    vectors, figures = zip(*(take_step() for _ in range(CHECKED_STEPS)), strict=True)
    expected = step.steps["gradient"][:-2]
    error = np.linalg.norm(np.asarray(vectors[0])[:-2] - expected) / np.linalg.norm(expected)
    each = _seconds_a_step(take_step, jax.block_until_ready, seconds)
    if trace:
        with jax.profiler.trace(trace / folder.name, create_perfetto_trace=True):
            jax.block_until_ready([take_step() for _ in range(3)])
    peak = (device.memory_stats() or {}).get("peak_bytes_in_use") or peak_memory()
    losses = _loss_error(step, np.array(figures)[:, 0])
    return Result(device.device_kind, each, peak, losses, float(error))


def peer(folder: Path, platform: str, seconds: float, name: str) -> Result:
    """The default model in PyG, with its edge features derived beforehand and no padding."""
    import torch

    from benchmarks.pyg_model import PygModel, as_data, training_step

    step, (factored, compiled) = ExportedStep.load(folder), PEERS[name]
    facts, batch, on_gpu = step.facts, step.batch, platform == "gpu"
    torch.backends.cuda.matmul.allow_tf32 = facts["precision"] == "tf32"
    device = torch.device("cuda" if on_gpu else "cpu")
    senders, receivers, labels = (
        batch[key][: facts["edges"]] for key in ("senders", "receivers", "labels")
    )
    data = as_data(EventGraph(batch["nodes"][: facts["nodes"]], senders, receivers, labels)).to(
        device
    )
    model = PygModel(step.variables, factored).to(device)
    take_step, _ = training_step(model, compiled, facts["learning_rate"], facts["clip_norm"])
    losses = _loss_error(step, np.array([take_step(data).item() for _ in range(CHECKED_STEPS)]))
    each = _seconds_a_step(lambda: take_step(data), lambda loss: loss.item(), seconds)
    if on_gpu:
        return Result(torch.cuda.get_device_name(), each, torch.cuda.max_memory_allocated(), losses)
    return Result("cpu", each, peak_memory(), losses)


def _loss_error(step: ExportedStep, losses: np.ndarray) -> float:
    return float(np.abs(losses / step.steps["losses"] - 1).max())


def _seconds_a_step(step: Callable[[], Any], wait: Callable[[Any], Any], seconds: float) -> float:
    """The median of a few rounds. Within one, the host waits for the device only at the end."""

    def timed(steps: int) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            last = step()
        wait(last)
        return (time.perf_counter() - began) / steps

    steps = max(1, round(seconds / _ROUNDS / timed(1)))
    return float(np.median([timed(steps) for _ in range(_ROUNDS)]))
