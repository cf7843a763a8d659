"""What is said of a job: in the log as it starts and ends, and in summary.json."""

import logging
import platform
from importlib import metadata
from typing import Any

import tensorflow as tf

from heptrkx.distributed.backend import Backend
from heptrkx.planning.plan import Plan
from heptrkx.runs.folder import RunFolder
from heptrkx.system.machine import peak_memory
from heptrkx.training.callbacks.stopping import REGROUP
from heptrkx.training.loop import Loop
from heptrkx.training.timing import summarise
from heptrkx.version import __version__

log = logging.getLogger(__name__)

Summary = dict[str, Any]


def log_start(folder: RunFolder, done: int, plan: Plan, backend: Backend) -> None:
    schedule, subgraphs = plan.schedule, plan.schedule.subgraphs
    noun = subgraphs.dataset.noun if subgraphs.samples is None else "sample"
    log.info("%s %s", f"resuming at step {done} in" if done else "training in", folder.name)
    log.info(
        "%d %ss, %d a step, %d steps; %s on %d replica(s); engine %s on the %s",
        *(len(subgraphs.graph_ids), noun, schedule.graphs_per_step, schedule.total_steps),
        *(backend.mode, backend.replicas, plan.execution.engine.name, plan.execution.device),
    )
    log.info(
        "activations: %s; about %.0f MB of a budget of %.0f MB",
        *(" or ".join(plan.activations), plan.peak / 1e6, plan.memory.budget / 1e6),
    )


def log_end(summary: Summary, patience: int | None) -> None:
    steps = summary["steps"], summary["total_steps"]
    if summary["stopped_by"] not in (None, REGROUP):
        log.warning(
            "%s stopped the job at step %d of %d, which is saved. Run the same command to resume.",
            *(summary["stopped_by"], *steps),
        )
    elif summary["stopped_early"]:
        log.info(
            "train.patience=%d ended the run at step %d of %d; `--checkpoint best` is step %d",
            *(patience, *steps, summary["best"]["step"]),
        )


def summary_of(
    loop: Loop, plan: Plan, backend: Backend, store: str, stopped_by: str | None
) -> Summary:
    """All ranks call this together."""
    state = loop.state
    mine = loop.timing, peak_memory(), loop.gradients.compiled, platform.node()
    timings, peaks, compiled, hosts = zip(*backend.allgather(mine), strict=True)
    versions = {"heptrkx": __version__, "python": platform.python_version()}
    versions["tensorflow"] = tf.__version__
    versions |= {package: metadata.version(package) for package in ("numpy", "h5py")}
    if backend.mode == "horovod":
        versions["horovod"] = metadata.version("horovod")
    return {
        "finished": stopped_by is None,
        "stopped_by": stopped_by,
        "stopped_early": stopped_by is None and state.step < state.total_steps,
        "steps": state.step,
        "total_steps": state.total_steps,
        "graphs_per_step": plan.schedule.graphs_per_step,
        "ranks": backend.replicas,
        "hosts": len(set(hosts)),
        "mode": backend.mode,
        "device": plan.execution.device,
        "device_name": backend.hardware.name,
        "parameters": loop.state.update.parameters,
        "idle_ranks": plan.use.idle,
        "shared": len(plan.use.shared_graphs),
        "threads": tf.config.threading.get_intra_op_parallelism_threads(),
        "engine": plan.execution.engine.name,
        "store": store,
        "activations": sorted({mode for rank in compiled for mode, _ in rank}),
        "compilations": max(map(len, compiled)),
        **summarise(timings),
        "peak_memory_mb": max(peaks) / 1e6,
        "valid": state.progress.valid,
        "best": state.progress.best,
        "versions": versions,
    }
