"""Starting to train: check the input, then bring up TensorFlow and run the job."""

import time
from contextlib import closing
from typing import Any

from heptrkx.distributed.startup import connect_after
from heptrkx.loading.selection import Selection, select
from heptrkx.settings.sections import Config
from heptrkx.system.launch import detect
from heptrkx.tasks.task import make_task


def train(config: Config) -> dict[str, Any]:
    started, launch, task = time.monotonic(), detect(), make_task(config)

    def prepare() -> Selection:
        selection = select(config, task)
        for dataset in selection.data.datasets:
            dataset.verify(launch.rank, launch.size)
        return selection

    selection, backend = connect_after(prepare, config.distributed, config.runtime.threads, launch)
    from heptrkx.training.job import Job

    with closing(selection.data):
        return Job(config, task, selection, backend, started).run()
