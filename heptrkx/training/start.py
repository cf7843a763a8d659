"""Starting to train: check the input, then bring up TensorFlow and run the job."""

import time
from contextlib import closing
from typing import Any

from heptrkx.distributed.startup import connect_after
from heptrkx.loading.selection import Selection, select
from heptrkx.runs.contract import Contract
from heptrkx.settings.sections import Config
from heptrkx.system.launch import detect
from heptrkx.system.user_paths import user_path
from heptrkx.tasks.task import Task, make_task


def prepare(config: Config, task: Task) -> tuple[Selection, Contract]:
    """What a run of these settings trains on, with its validation data held against that."""
    user_path(config.output.dir or ".")  # refused now, if it cannot be used
    selection = select(config, task)
    data, signature = selection.data, selection.loading.signature
    frames = data.train.coordinates, selection.stated_coordinates
    contract = Contract(signature, *frames, selection.profile)
    contract.warn_of_direction()
    if data.valid is not data.train:
        contract.admit(data.valid, config.data)
    return selection, contract


def train(config: Config) -> dict[str, Any]:
    started, launch, task = time.monotonic(), detect(), make_task(config)

    def prepare_and_verify() -> tuple[Selection, Contract]:
        selection, contract = prepare(config, task)
        for dataset in selection.data.datasets:
            dataset.verify(launch.rank, launch.size)
        return selection, contract

    (selection, contract), backend = connect_after(
        prepare_and_verify, config.distributed, config.runtime.threads, launch
    )
    from heptrkx.training.job import Job

    with closing(selection.data):
        return Job(config, task, selection, contract, backend, started).run()
