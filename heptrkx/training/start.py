"""`heptrkx.train`: check the input, then bring up TensorFlow and run the job."""

import time
from typing import Any

from heptrkx.distributed.startup import connect_after
from heptrkx.loading.selection import Selection, select
from heptrkx.settings.loading import ConfigSource, Overrides, load_config, with_model_defaults
from heptrkx.system.launch import detect


def train(config: ConfigSource = None, overrides: Overrides = ()) -> dict[str, Any]:
    """Train, or resume, the run that the settings describe, and return its summary.

    Args:
        config: a YAML file, a nested mapping, a Config, or None for the defaults.
        overrides: dotted keys with values, or `key=value` strings.

    Under a launcher every rank calls this, and all get the summary.
    """
    started = time.monotonic()
    settings, launch = with_model_defaults(load_config(config, overrides)), detect()

    def prepare() -> Selection:
        selection = select(settings)
        for dataset in selection.datasets:
            dataset.verify(launch.rank, launch.size)
        return selection

    selection, backend = connect_after(prepare, settings, launch)
    from heptrkx.training.job import run_jobs

    try:
        return run_jobs(settings, selection, backend, started)
    finally:
        for dataset in selection.datasets:
            dataset.close()
