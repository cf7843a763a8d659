"""One job of a run: take the folder, resume, train, and leave a summary."""

import logging
import platform
from contextlib import ExitStack, closing
from importlib import metadata
from typing import Any

import tensorflow as tf

from heptrkx import __version__
from heptrkx.batching.planning import make_schedule, predicted_peak
from heptrkx.batching.schedule import Schedule
from heptrkx.batching.selection import Selection
from heptrkx.config import Config
from heptrkx.config_loading import load_config
from heptrkx.data.placement import held_bytes, placed
from heptrkx.distributed.backend import Backend
from heptrkx.distributed.launch import Launch
from heptrkx.errors import InputError, TrainingError
from heptrkx.machine import peak_memory
from heptrkx.training.checkpoints import Checkpoint
from heptrkx.training.loop import Trainer
from heptrkx.training.recorder import Recorder
from heptrkx.training.run_folder import Record, RunFolder
from heptrkx.training.runtime import Runtime, reserve_memory, start_runtime
from heptrkx.training.stopping import StopRequests
from heptrkx.training.timing import summarise

log = logging.getLogger(__name__)


def run_job(
    config: Config, selection: Selection, backend: Backend, launch: Launch, started: float
) -> dict[str, Any]:
    """Only rank 0 reads or writes the run folder, so the others need not see it."""
    record = Record.of(config, selection)
    folder = RunFolder(record.folder())
    held = held_bytes(config, selection.datasets, backend.size, launch.local_size)
    runtime = start_runtime(config, selection.inputs, backend, launch, held)
    backend.together(lambda: _check_same_run(record, backend))
    with ExitStack() as stack:

        def open_folder() -> tuple[Record, Checkpoint | None, dict[str, Any] | None]:
            stack.enter_context(folder.locked())
            return (
                folder.claim(record, backend.replicas),
                folder.checkpoints.latest(),
                folder.summary(),
            )

        record, checkpoint, summary = backend.from_first(open_folder)
        per_step = record.config.batching.graphs_per_step
        config = load_config(config, {"batching.graphs_per_step": per_step})
        done = checkpoint.step if checkpoint else 0
        schedule = backend.together(lambda: _schedule(config, selection, runtime, done))
        if summary and summary["finished"] and summary["steps"] == done == schedule.total_steps:
            log.info("%s has finished already, after %d steps", folder.path, done)
            return summary | {"dir": str(folder.path)}

        stack.enter_context(placed(config, selection.datasets, backend, launch))
        trainer = Trainer(config, runtime, schedule, selection)
        trainer.restore(checkpoint or backend.broadcast(trainer.checkpoint()))
        backend.from_first(lambda: folder.write_record(record))
        peak, modes = predicted_peak(schedule)
        reserve_memory(runtime, peak)
        _announce(folder, runtime, schedule, done)
        log.info(
            "activations: %s; about %.0f MB of a budget of %.0f MB",
            *(" or ".join(modes), peak / 1e6, runtime.budget / 1e6),
        )
        first = backend.rank == 0
        limit, output = config.train.time_limit, config.output
        stops = StopRequests(limit and started + limit, folder.stop_file if first else None)
        recorder = Recorder(
            folder if first else None,
            *(done, schedule.total_steps, output.keep_checkpoints, config.runtime.profile),
        )
        with stops:
            with closing(recorder):
                stopped_by = trainer.run(recorder, stops)
            summary = _summary(config, trainer, runtime, schedule, stopped_by)
            if first:
                try:
                    folder.write_summary(summary)
                except OSError as error:
                    raise TrainingError(f"{folder.path}: cannot write: {error.strerror}") from None
    if stopped_by:
        log.warning(
            "%s stopped the job at step %d of %d, which is saved. Run the same command to resume.",
            *(stopped_by, trainer.step, schedule.total_steps),
        )
    return summary | {"dir": str(folder.path)}


def _schedule(config: Config, selection: Selection, runtime: Runtime, done: int) -> Schedule:
    replicas = runtime.backend.replicas
    schedule = make_schedule(config, selection.train, replicas, runtime.footprint, runtime.budget)
    if done > schedule.total_steps:
        raise InputError(
            f"the run in output.dir has {done} steps, more than the {schedule.total_steps} "
            "that train.epochs and train.max_steps now ask for"
        )
    return schedule


def _check_same_run(record: Record, backend: Backend) -> None:
    mine = record.identity()
    first = backend.broadcast(mine)
    for key in sorted(mine.keys() | first.keys()):
        if mine.get(key) != first.get(key):
            raise InputError(f"{key} differs from rank 0's; every rank needs the same")


def _announce(folder: RunFolder, runtime: Runtime, schedule: Schedule, done: int) -> None:
    log.info("%s %s", f"resuming at step {done} in" if done else "training in", folder.path)
    log.info(
        "%d %s, %d a step, %d steps; %s on %d replica(s); engine %s",
        *(len(schedule.work.events), "events" if schedule.work.seeds is None else "samples"),
        *(schedule.graphs_per_step, schedule.total_steps),
        *(runtime.backend.mode, runtime.backend.replicas, runtime.execution.engine),
    )


def _summary(
    config: Config, trainer: Trainer, runtime: Runtime, schedule: Schedule, stopped_by: str | None
) -> dict[str, Any]:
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
        **trainer.progress,
        "versions": versions,
    }
