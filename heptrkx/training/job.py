"""One job of a run: take the folder, resume, train, and leave a summary."""

import logging
import platform
from collections.abc import Iterable
from contextlib import ExitStack, closing
from threading import Event

from heptrkx.distributed.backend import Backend
from heptrkx.errors import InputError, RankLost, is_shared
from heptrkx.inference.runtime import Runtime, assign_variables, reserve_memory, start_runtime
from heptrkx.loading.placement import held_bytes, placed
from heptrkx.loading.selection import Selection
from heptrkx.planning.plan import make_schedule, predicted_peak
from heptrkx.planning.schedule import Schedule
from heptrkx.runs.checkpoints import Checkpoint
from heptrkx.runs.fine_tuning import initial_weights
from heptrkx.runs.folder import Record, RunFolder
from heptrkx.settings.loading import load_config
from heptrkx.settings.sections import Config
from heptrkx.system.launch import detect
from heptrkx.training.callbacks.logs import Recorder
from heptrkx.training.callbacks.stopping import REGROUP, StopRequests
from heptrkx.training.loop import Trainer
from heptrkx.training.state import Progress
from heptrkx.training.summary import Summary, summary_of

log = logging.getLogger(__name__)


def run_jobs(config: Config, selection: Selection, backend: Backend, started: float) -> Summary:
    """One job. Under elastic Horovod, another whenever ranks come or go: it resumes as any does."""
    begun, regrouped = Event(), False
    while True:
        try:
            if regrouped:
                backend.together(lambda: None)  # what a new worker does first, in `connect_after`
            summary = _run_job(config, selection, backend, started, begun)
            if summary["stopped_by"] != REGROUP:
                return summary
            log.info("the hosts have changed; regrouping after step %d", summary["steps"])
        except RankLost as error:
            if not backend.elastic:
                raise
            log.warning("%s; regrouping", error, extra={"every_rank": not is_shared(error)})
        backend.regroup()
        regrouped = True


def _run_job(
    config: Config, selection: Selection, backend: Backend, started: float, begun: Event
) -> Summary:
    """Only rank 0 reads or writes the run folder, so the others need not see it."""
    record, launch = Record.of(config, selection), detect()
    folder = RunFolder(record.folder())
    held = held_bytes(config, selection.datasets, backend.size, launch.local_size)
    runtime = start_runtime(config, selection.inputs, backend, launch, held)
    backend.together(lambda: _check_same_run(record, backend))
    must_exist = any(backend.allgather(begun.is_set()))
    with ExitStack() as stack:
        record, checkpoint, summary = backend.from_first(
            lambda: _open(stack, folder, record, backend.replicas, must_exist)
        )
        per_step = record.config.batching.graphs_per_step
        config = load_config(config, {"batching.graphs_per_step": per_step})
        done = checkpoint.step if checkpoint else 0
        schedule = backend.together(lambda: _schedule(config, selection, runtime, done))
        ended = checkpoint and Progress(**checkpoint.progress).ends_run(
            done, schedule, config.train
        )
        if ended and summary and summary["finished"] and summary["steps"] == done:
            log.info("%s has finished already, after %d steps", folder.path, done)
            return summary | {"dir": str(folder.path)}

        if not checkpoint and (source := config.train.init_from):
            weights = backend.from_first(lambda: initial_weights(source, record))
            assign_variables(runtime.network.variables, weights)
        stack.enter_context(placed(config, selection.datasets, backend, launch))
        trainer = Trainer(config, runtime, schedule, selection)
        trainer.restore(checkpoint or backend.broadcast(trainer.checkpoint()))
        backend.from_first(lambda: folder.write_record(record))
        begun.set()
        peak, modes = predicted_peak(schedule)
        reserve_memory(runtime, peak)
        _announce(folder, runtime, schedule, done, peak, modes)
        own = folder if backend.rank == 0 else None
        limit, validated = config.train.time_limit, not trainer.progress.validation_due
        with StopRequests(
            limit and started + limit, own.stop_file if own else None, backend
        ) as stops:
            with closing(Recorder(own, config, done, schedule.total_steps, validated)) as recorder:
                stopped_by = trainer.run(recorder, stops)
            summary = summary_of(config, trainer, runtime, schedule, stopped_by)
            if own:
                own.write_summary(summary)
            _conclude(summary, config)
    return summary | {"dir": str(folder.path)}


def _open(
    stack: ExitStack, folder: RunFolder, record: Record, replicas: int, must_exist: bool
) -> tuple[Record, Checkpoint | None, Summary | None]:
    if must_exist and not folder.is_run:
        raise InputError(
            f"output.dir {folder.path} is not on {platform.node()}, which has become rank 0. "
            "Elastic training needs it on a file system that all hosts share."
        )
    stack.enter_context(folder.locked())
    record, checkpoint = folder.claim(record, replicas), folder.checkpoints.latest()
    summary = folder.summary()
    finished = summary and summary["finished"]
    if (
        finished
        and checkpoint
        and checkpoint.progress["valid"]
        and folder.record().config.tracks != record.config.tracks
    ):
        checkpoint.progress["validation_due"] = True  # the metrics and a fitted cut follow
    return record, checkpoint, summary


def _conclude(summary: Summary, config: Config) -> None:
    steps = summary["steps"], summary["total_steps"]
    if summary["stopped_by"] not in (None, REGROUP):
        log.warning(
            "%s stopped the job at step %d of %d, which is saved. Run the same command to resume.",
            *(summary["stopped_by"], *steps),
        )
    elif summary["stopped_early"]:
        log.info(
            "train.patience=%d ended the run at step %d of %d; `--checkpoint best` is step %d",
            *(config.train.patience, *steps, summary["best"]["step"]),
        )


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


def _announce(
    folder: RunFolder,
    runtime: Runtime,
    schedule: Schedule,
    done: int,
    peak: int,
    modes: Iterable[str],
) -> None:
    log.info("%s %s", f"resuming at step {done} in" if done else "training in", folder.path)
    log.info(
        "%d %s, %d a step, %d steps; %s on %d replica(s); engine %s",
        *(len(schedule.work.events), "events" if schedule.work.seeds is None else "samples"),
        *(schedule.graphs_per_step, schedule.total_steps),
        *(runtime.backend.mode, runtime.backend.replicas, runtime.execution.engine),
    )
    log.info(
        "activations: %s; about %.0f MB of a budget of %.0f MB",
        *(" or ".join(modes), peak / 1e6, runtime.budget / 1e6),
    )
