"""Validating every so many epochs and at the end, on all ranks together."""

from heptrkx.inference.scorer import Scorer
from heptrkx.tasks.task import Task
from heptrkx.training.callbacks.callback import Callback
from heptrkx.training.state import Progress, State
from heptrkx.training.timing import Timing


class Validation(Callback):
    def __init__(
        self,
        state: State,
        task: Task,
        scorer: Scorer,
        period: int,
        timing: Timing,
        everyone: Callback,
    ) -> None:
        """`period` is in steps."""
        self._state, self._task, self._scorer = state, task, scorer
        self._period, self._timing, self._everyone = period, timing, everyone

    def on_start(self) -> None:
        if self._state.progress.validation_due:
            self._validate()

    def on_step(self) -> None:
        state = self._state
        last = state.step == state.total_steps
        due = last or state.step % self._period == 0
        state.progress = state.progress._replace(validation_due=due, out_of_patience=None)
        if last or (due and not state.stopping):  # a job that must stop leaves it to the next
            self._validate()

    def _validate(self) -> None:
        """Validating twice at one step gives the same as validating once."""
        state = self._state
        if not len(self._scorer):
            state.progress = state.progress._replace(validation_due=False)
            return
        self._everyone.before_validation()
        with self._timing.validating(), state.average.applied():
            metrics, *_, reference = self._task.measure(self._scorer)
        best, loss = state.progress.best, metrics["loss"]
        if loss is not None and (not best or loss < best["loss"] or best["step"] == state.step):
            best = {"step": state.step, **metrics}
        state.progress = Progress(metrics, best, reference=reference)
        self._everyone.on_validation(metrics)
