"""What summary.json says of a job."""

import platform
from importlib import metadata
from typing import Any

import tensorflow as tf

from heptrkx import __version__
from heptrkx.inference.runtime import Runtime
from heptrkx.planning.schedule import Schedule
from heptrkx.settings.sections import Config
from heptrkx.system.machine import peak_memory
from heptrkx.training.loop import Trainer
from heptrkx.training.timing import summarise

Summary = dict[str, Any]


def summary_of(
    config: Config, trainer: Trainer, runtime: Runtime, schedule: Schedule, stopped_by: str | None
) -> Summary:
    backend = runtime.backend
    mine = trainer.timing, peak_memory(), trainer.steps.compiled, platform.node()
    timings, peaks, compiled, hosts = zip(*backend.allgather(mine), strict=True)
    versions = {"heptrkx": __version__, "python": platform.python_version()}
    versions["tensorflow"] = tf.__version__
    for package in ("numpy", "h5py", *["horovod"] * (backend.mode == "horovod")):
        versions[package] = metadata.version(package)
    return {
        "finished": stopped_by is None,
        "stopped_by": stopped_by,
        "stopped_early": stopped_by is None and trainer.step < schedule.total_steps,
        "steps": trainer.step,
        "total_steps": schedule.total_steps,
        "graphs_per_step": schedule.graphs_per_step,
        "ranks": backend.replicas,
        "hosts": len(set(hosts)),
        "mode": backend.mode,
        "device": backend.device,
        "threads": tf.config.threading.get_intra_op_parallelism_threads(),
        "engine": runtime.execution.engine,
        "store": config.data.store,
        "activations": sorted({mode for rank in compiled for _, mode, _ in rank}),
        "compilations": max(map(len, compiled)),
        **summarise(timings),
        "peak_memory_mb": max(peaks) / 1e6,
        "valid": trainer.progress.valid,
        "best": trainer.progress.best,
        "versions": versions,
    }
