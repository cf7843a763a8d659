"""What summary.json says of a job."""

import platform
from importlib import metadata
from typing import Any

import tensorflow as tf

from heptrkx.distributed.backend import Backend
from heptrkx.planning.plan import Plan
from heptrkx.system.machine import peak_memory
from heptrkx.training.loop import Loop
from heptrkx.training.timing import summarise
from heptrkx.version import __version__

Summary = dict[str, Any]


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
