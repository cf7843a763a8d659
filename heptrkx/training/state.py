"""What validation has found so far. It is saved in every checkpoint."""

from typing import Any, NamedTuple

from heptrkx.planning.schedule import Schedule
from heptrkx.settings.sections import TrainSettings


class Progress(NamedTuple):
    valid: dict[str, Any] | None = None  # the last validation
    best: dict[str, Any] | None = None  # the one with the lowest loss, and its step
    validation_due: bool = False  # at the checkpoint's step: the job stopped before it
    out_of_patience: int | None = None  # the train.patience that ended the run

    def after(
        self, step: int, metrics: dict[str, Any], patience: int | None, period: int
    ) -> "Progress":
        """Validating twice at one step gives the same as validating once."""
        best, loss = self.best, metrics["loss"]
        if loss is not None and (not best or loss < best["loss"] or best["step"] == step):
            best = {"step": step, **metrics}
        over = patience and best and step - best["step"] >= patience * period
        return Progress(metrics, best, False, patience if over else None)

    def ends_run(self, step: int, schedule: Schedule, settings: TrainSettings) -> bool:
        patience = settings.patience
        early = patience and self.out_of_patience and patience <= self.out_of_patience
        return not self.validation_due and bool(early or step == schedule.total_steps)
