"""Weights & Biases. WANDB_PROJECT, WANDB_ENTITY and WANDB_MODE say where the run goes."""

import os
from collections.abc import Sequence

import wandb

from heptrkx.training.trackers import Point, TrackedRun


class WandbTracker:
    def __init__(self, run: TrackedRun) -> None:
        self._run = wandb.init(
            id=run.id,
            resume="allow",
            name=os.environ.get("WANDB_NAME", run.name),
            project=os.environ.get("WANDB_PROJECT", "heptrkx"),
            dir=os.environ.get("WANDB_DIR"),
            reinit="create_new",  # beside any run of the user's own
            settings=wandb.Settings(console="off"),  # it would take over our output
        )
        self._run.config.update(dict(run.settings), allow_val_change=True)
        # Offline it cannot say what it has, which is then taken to be all that came before.
        self.id, self.last_step = self._run.id, max(self._run.step - 1, run.step)

    def send(self, points: Sequence[Point]) -> None:
        for step, values in points:
            self._run.log(dict(values), step=step)

    def end(self, finished: bool, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))
