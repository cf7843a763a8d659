"""Starting to train: check the input, then bring up TensorFlow and run the job."""

import time
from contextlib import closing
from typing import Any

from heptrkx.distributed.startup import connect_after
from heptrkx.loading.selection import Selection
from heptrkx.runs.contract import Contract
from heptrkx.settings.sections import Config
from heptrkx.system.launch import detect
from heptrkx.tasks.task import make_task
from heptrkx.training.preparation import prepare, trains_in_stages, verified
from heptrkx.training.training_hits import TrainingHits


def train(config: Config) -> dict[str, Any]:
    started, launch, task = time.monotonic(), detect(), make_task(config)

    def check_input() -> TrainingHits | tuple[Selection, Contract]:
        if trains_in_stages(config):
            return TrainingHits(config)
        return verified(*prepare(config, task), launch.rank, launch.size)

    prepared, backend = connect_after(check_input, config.distributed, config.runtime, launch)
    from heptrkx.training.job import Job, run_regrouping
    from heptrkx.training.staged_job import StagedJob

    if isinstance(prepared, TrainingHits):
        with closing(prepared):
            return run_regrouping(backend, StagedJob(config, prepared, backend, started).run)
    selection, contract = prepared
    with closing(selection.data):
        return run_regrouping(backend, Job(config, task, selection, contract, backend, started).run)
