"""What follows all the jobs of one call of `train`."""

from collections.abc import Sequence
from typing import NamedTuple

from heptrkx.callback import Callback
from heptrkx.runs.train_log import TrainLog


class Watchers(NamedTuple):
    log: TrainLog
    callbacks: Sequence[Callback]  # the user's
