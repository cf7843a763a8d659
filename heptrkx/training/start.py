"""Starting to train: check the input, then bring up TensorFlow and run the job."""

import functools
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from heptrkx.callback import Callback
from heptrkx.data.dataset import event_name
from heptrkx.data.field_maps import given_field
from heptrkx.distributed.startup import connect_after
from heptrkx.errors import Stopped
from heptrkx.loading.selection import Selection
from heptrkx.runs.contract import Contract
from heptrkx.runs.train_log import train_log
from heptrkx.settings.sections import Config
from heptrkx.system.launch import detect, horovodrun_above
from heptrkx.system.stop_requests import limit_time, stop_if_requested, watch
from heptrkx.tasks.task import Task, make_task
from heptrkx.training.detector_stage import events_named
from heptrkx.training.preparation import is_from_raw, prepare, trains_in_stages, verified
from heptrkx.training.resolving import resolve
from heptrkx.training.stopped import stopped_between_steps
from heptrkx.training.trackers import check_installed
from heptrkx.training.training_hits import TrainingHits, checked_hits
from heptrkx.training.watchers import Watchers


def train(config: Config, callbacks: Sequence[Callback]) -> dict[str, Any]:
    limit_time(config.train.time_limit)
    if launcher := horovodrun_above():
        watch("the end of horovodrun", lambda: horovodrun_above() != launcher)
    with train_log() as kept:
        try:
            return _train(config, Watchers(kept, callbacks))
        except Stopped as stop:
            return stopped_between_steps(stop, config.output.dir, "data")


def _train(config: Config, watchers: Watchers) -> dict[str, Any]:
    launch = detect()

    def check_input() -> tuple[Config, Task, TrainingHits | tuple[Selection, Contract]]:
        check_installed(config.output.trackers)
        stop_if_requested()
        task = make_task(own := resolve(config))
        given_field(own.tracks.field)  # a bad one is refused before any stage
        if trains_in_stages(own):
            return own, task, checked_hits(own)
        return own, task, verified(*prepare(own, task), launch.rank, launch.size)

    given = config.distributed, config.runtime, launch
    (config, task, prepared), backend = connect_after(check_input, *given)
    from heptrkx.training.callbacks.users import users_callbacks
    from heptrkx.training.job import Job, run_regrouping
    from heptrkx.training.staged_job import StagedJob

    @functools.cache
    def job() -> Job | StagedJob:
        own = watchers._replace(
            callbacks=users_callbacks(config.train.callbacks, watchers.callbacks)
        )
        if isinstance(prepared, TrainingHits):
            return StagedJob(config, prepared, backend, own)
        data = prepared[0].data
        names = {event_name(data.train.names[at]) for at in data.train_ids}
        events = functools.partial(events_named, names, config.data)
        return Job(
            config, task, *prepared, backend, own, None, events if is_from_raw(config) else None
        )

    # A worker that joins later must meet the others in the same collectives, so all are in here.
    with closing(prepared if isinstance(prepared, TrainingHits) else prepared[0].data):
        return run_regrouping(backend, lambda: backend.together(job).run())
