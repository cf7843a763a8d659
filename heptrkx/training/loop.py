"""The training loop, the same under every backend."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np
import tensorflow as tf

from heptrkx.errors import InputError, RankLost, TrainingError, shared
from heptrkx.inference.batch_function import Steps
from heptrkx.inference.runtime import Runtime, assign_variables, read_variables
from heptrkx.inference.scorer import Scorer
from heptrkx.loading.batch import Layout
from heptrkx.loading.loader import Round, prefetched, training_rounds
from heptrkx.loading.selection import Selection
from heptrkx.planning.schedule import Schedule
from heptrkx.runs.checkpoints import Checkpoint
from heptrkx.settings.sections import Config
from heptrkx.training.averaging import Average
from heptrkx.training.callbacks.logs import Recorder
from heptrkx.training.callbacks.stopping import REGROUP, StopRequests
from heptrkx.training.exchange import News, Totals, exchange
from heptrkx.training.optimiser import Adam, learning_rate
from heptrkx.training.state import Progress
from heptrkx.training.timing import Timing

_UNSAVED_SECONDS = 10  # with more at stake, checkpoint before validating: it can take long
_LARGEST_GRADIENT = 1e18  # Adam keeps its square, in float32


class Trainer:
    def __init__(
        self, config: Config, runtime: Runtime, schedule: Schedule, selection: Selection
    ) -> None:
        self._config, self._runtime, self._schedule = config, runtime, schedule
        self._backend = runtime.backend
        self._layout = Layout.of(runtime.inputs, config.model, schedule.graphs_per_batch)
        self.steps = Steps(runtime, self._layout)
        self._optimiser = Adam(self.steps.trainable, config.train.clip_norm or 0.0)
        self._average = Average(runtime.network.variables, config.train.average_steps)
        task, cut = schedule.work.task._replace(part="valid"), config.tracks.score_cut
        events = selection.valid, selection.valid_events
        self._scorer = Scorer(config, runtime, *events, task, None if cut == "fit" else cut)
        self._period = schedule.steps_per_epoch * config.train.validate_epochs
        self.step = 0  # how many are done
        self.progress = Progress()
        self.timing = Timing()
        self._clock = 0.0  # when the last exchange ended

    def checkpoint(self) -> Checkpoint:
        weights, raw = self._average.saved()
        optimiser = read_variables(self._optimiser.moments) | raw
        return Checkpoint(self.step, weights, optimiser, self.progress._asdict())

    def restore(self, checkpoint: Checkpoint) -> None:
        moments = self._average.restore(checkpoint.weights, checkpoint.optimiser)
        assign_variables(self._optimiser.moments, moments)
        self.step, self.progress = checkpoint.step, Progress(**checkpoint.progress)

    @property
    def finished(self) -> bool:
        return self.progress.ends_run(self.step, self._schedule, self._config.train)

    def run(self, recorder: Recorder, stops: StopRequests) -> str | None:
        """Train to the end of the run, or until any rank asks to stop: then return why."""

        def rescue() -> None:
            """The weights change only after an exchange has succeeded, so they are sound."""
            recorder.checkpoint(self.checkpoint, latest=self.step > 0)

        with self._backend.watched(self._config.distributed.stall_timeout, rescue):
            try:
                self._train(recorder, stops)
                self._raise_any(recorder.problem)
                reasons = self._backend.allgather(stops.reason())
            except RankLost:
                rescue()
                raise
        if self.finished:
            return None
        return next((reason for reason in reasons if reason not in (None, REGROUP)), REGROUP)

    def _train(self, recorder: Recorder, stops: StopRequests) -> None:
        schedule, output = self._schedule, self._config.output
        padded, replicas = self._runtime.execution.padded, self._backend.my_replicas
        rounds = training_rounds(self._config, schedule, self._layout, replicas, padded, self.step)
        stop, self._clock = False, time.perf_counter()
        if self.progress.validation_due:
            recorder.checkpoint(self.checkpoint, best=self._validate(recorder), latest=True)
        with closing(prefetched(rounds)) as loader:
            while not (self.finished or stop):
                stop = self._take_step(loader, recorder, stops)
                last, best = self.step == schedule.total_steps, False
                due = last or self.step % self._period == 0
                self.progress = self.progress._replace(validation_due=due, out_of_patience=None)
                save = stop or self.step % output.checkpoint_steps == 0
                save |= recorder.unsaved > output.checkpoint_seconds
                if due and (last or not stop):  # a job that must stop leaves it to the next
                    early = stop or recorder.unsaved > _UNSAVED_SECONDS
                    recorder.checkpoint(self.checkpoint, latest=early)
                    best = self._validate(recorder)
                    save |= early or self.finished
                recorder.checkpoint(self.checkpoint, latest=save, best=best)

    def _take_step(self, loader: Iterator[Round], recorder: Recorder, stops: StopRequests) -> bool:
        """One update of the weights. Returns whether any rank wants to stop after it."""
        schedule, compiled = self._schedule, len(self.steps.compiled)
        problem: Exception | None = recorder.problem
        try:
            sums, loading, edges = self._local_gradients(loader)
        except InputError as error:
            sums, loading, edges, problem = self._no_gradients(), 0.0, 0, error
        if self._backend.device == "GPU":
            sums[0][-1].numpy()  # the device runs behind Python; wait, so its time is compute
        arrived = time.perf_counter()
        news = News(
            stop=stops.reason() is not None,
            failed=problem is not None,
            compiled=not self.timing.compiling or len(self.steps.compiled) > compiled,
            busy=arrived - self._clock,
            edges=edges,
        )
        totals = exchange(self._backend, sums, news)
        left = time.perf_counter()
        if totals.news.failed:
            self._raise_any(problem)
        events = schedule.work.events[schedule.events(self.step)]
        self._check_finite(totals, sums)
        self.step += 1
        rate, norm = learning_rate(self._config.train, self.step, schedule.total_steps), 0.0
        if totals.weight:  # a step with no edges has nothing to learn from
            norm = self._optimiser.apply(totals.gradient, rate, self.step)
        self._average.update(self.step)

        edges = totals.news.edges
        if schedule.work.seeds is None:  # a halo's edges do not count
            edges = int(schedule.work.dataset.n_edges[events].sum())
        seconds, self._clock = left - self._clock, left
        if totals.news.compiled:
            self.timing.compiling += seconds
        else:
            behind = max(0.0, totals.news.busy - news.busy)
            self.timing.add_step(seconds, loading, left - arrived, behind, edges)
        values = {"loss": totals.loss, "learning_rate": rate, "gradient_norm": norm}
        recorder.step(
            self.step, values | {"epoch": self._epoch, "graphs": len(events), "edges": edges}
        )
        return totals.news.stop

    def _local_gradients(self, loader: Iterator[Round]) -> tuple[Sequence[tf.Tensor], float, int]:
        """Each local replica's sum over its batches, the seconds waited for them, their edges."""
        sums: Sequence[tf.Tensor] = []
        loading, edges, ends_step = 0.0, 0, False
        while not ends_step:
            asked = time.perf_counter()
            batches, activations, ends_step = next(loader)
            loading += time.perf_counter() - asked
            edges += sum(int(batch.n_edge[:-1].sum()) for batch in batches)
            if batches:
                more = self.steps.gradients(batches, activations)
                sums = list(map(tf.add, sums, more)) if sums else more
        return sums or self._no_gradients(), loading, edges

    def _no_gradients(self) -> list[tf.Tensor]:
        return [tf.zeros(self.steps.size + 2)] * self._backend.local_replicas

    def _check_finite(self, totals: Totals, sums: Sequence[tf.Tensor]) -> None:
        limit = math.inf if self._config.train.clip_norm else _LARGEST_GRADIENT
        if math.isfinite(totals.loss) and np.abs(totals.gradient).max(initial=0) < limit:
            return
        work = self._schedule.work
        shares = self._schedule.shares(self.step, self._backend.my_replicas)
        names = {
            work.name_of(item): bool(np.abs(own).max() < limit)
            for share, own in zip(shares, sums, strict=True)
            for batch in share
            for item in batch
        }
        every = {
            name: fine for rank in self._backend.allgather(names) for name, fine in rank.items()
        }
        culprits = [name for name, fine in every.items() if not fine] or list(every)
        raise shared(
            TrainingError(
                f"step {self.step + 1}: the loss or its gradient is not finite on event "
                f"{' or '.join(culprits[:8])}. It did not reach the weights. Check the "
                "scale of that event's features, lower train.learning_rate, "
                "or set train.clip_norm."
            )
        )

    def _validate(self, recorder: Recorder) -> bool:
        """Returns whether these weights are the best so far."""
        if not len(self._scorer):
            self.progress = self.progress._replace(validation_due=False)
            return False
        began = time.perf_counter()
        with self._average.applied():
            metrics = self._scorer.metrics()
        recorder.validation(self.step, self._epoch, metrics)
        patience = self._config.train.patience
        self.progress = self.progress.after(self.step, metrics, patience, self._period)
        spent = time.perf_counter() - began
        self.timing.validation += spent
        self._clock += spent
        return (self.progress.best or {}).get("step") == self.step

    def _raise_any(self, problem: Exception | None) -> None:
        for found in self._backend.allgather(problem):
            if found is not None:
                raise shared(found)

    @property
    def _epoch(self) -> int:
        return math.ceil(self.step / self._schedule.steps_per_epoch)
