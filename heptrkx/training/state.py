"""All that changes as a run goes on, which is what a checkpoint holds."""

from typing import Any, NamedTuple

from heptrkx.errors import TrainingError
from heptrkx.inference.runtime import Runtime
from heptrkx.models.network import assign_variables, read_variables
from heptrkx.runs.checkpoints import Checkpoint
from heptrkx.settings.sections import TrainSettings
from heptrkx.training.update import Update


class Progress(NamedTuple):
    """What validation has found so far."""

    valid: dict[str, Any] | None = None  # the last validation
    best: dict[str, Any] | None = None  # the one with the lowest loss, and its step
    validation_due: bool = False  # at the checkpoint's step: the job stopped before it
    out_of_patience: int | None = None  # the train.patience that ended the run
    reference: dict[str, Any] | None = None  # of the last validation, to hold other events against

    def ends_run(self, step: int, total_steps: int, patience: int | None) -> bool:
        early = patience and self.out_of_patience and patience <= self.out_of_patience
        return not self.validation_due and bool(early or step == total_steps)


class State:
    def __init__(self, runtime: Runtime, settings: TrainSettings, total_steps: int) -> None:
        self.total_steps, self._patience = total_steps, settings.patience
        self.update = Update(runtime, settings)
        self.optimiser, self.average = self.update.optimiser, self.update.average
        self.step = 0  # how many are done
        self.progress = Progress()
        # Of this job, and so not saved:
        self.stopping = False  # whether the ranks have agreed to stop after this step
        self.problem: TrainingError | None = None  # this rank's; the next step raises it on all

    @property
    def finished(self) -> bool:
        return self.progress.ends_run(self.step, self.total_steps, self._patience)

    def checkpoint(self) -> Checkpoint:
        weights, raw = self.average.saved()
        optimiser = read_variables(self.optimiser.moments) | raw
        return Checkpoint(self.step, weights, optimiser, self.progress._asdict())

    def restore(self, checkpoint: Checkpoint) -> None:
        moments = self.average.restore(checkpoint.weights, checkpoint.optimiser)
        assign_variables(self.optimiser.moments, moments)
        self.step, self.progress = checkpoint.step, Progress(**checkpoint.progress)
