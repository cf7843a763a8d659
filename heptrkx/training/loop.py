"""The training loop, the same under every backend."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import tensorflow as tf

from heptrkx.batching.batch import Layout
from heptrkx.batching.loader import Round, prefetched, training_rounds
from heptrkx.batching.schedule import Schedule
from heptrkx.batching.selection import Selection
from heptrkx.config import Config
from heptrkx.errors import InputError, TrainingError, shared
from heptrkx.training.checkpoints import Checkpoint
from heptrkx.training.exchange import News, Totals, exchange
from heptrkx.training.optimiser import Adam, learning_rate
from heptrkx.training.recorder import Recorder
from heptrkx.training.runtime import Runtime, assign_variables, read_variables
from heptrkx.training.scoring import Scorer
from heptrkx.training.step import Steps
from heptrkx.training.stopping import StopRequests
from heptrkx.training.timing import Timing


class Trainer:
    def __init__(
        self, config: Config, runtime: Runtime, schedule: Schedule, selection: Selection
    ) -> None:
        self._config, self._runtime, self._schedule = config, runtime, schedule
        self._backend = runtime.backend
        self._layout = Layout.of(runtime.inputs, config.model, schedule.graphs_per_batch)
        self.steps = Steps(runtime, self._layout)
        self._optimiser = Adam(self.steps.trainable, config.train.clip_norm or 0.0)
        task = schedule.work.task._replace(part="valid")
        self._scorer = Scorer(config, runtime, selection.valid, selection.valid_events, task)
        self.step = 0  # how many are done
        self.progress: dict[str, Any] = {"valid": None, "best": None}
        self.timing = Timing()
        self._clock = 0.0  # when the last exchange ended

    def checkpoint(self) -> Checkpoint:
        weights, moments = self._runtime.network.variables, self._optimiser.moments
        return Checkpoint(
            self.step, read_variables(weights), read_variables(moments), self.progress
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        assign_variables(self._runtime.network.variables, checkpoint.weights)
        assign_variables(self._optimiser.moments, checkpoint.optimiser)
        self.step, self.progress = checkpoint.step, dict(checkpoint.progress)

    def run(self, recorder: Recorder, stops: StopRequests) -> str | None:
        """Train to the end of the schedule, or until any rank asks to stop: then return why."""
        schedule, backend = self._schedule, self._backend
        padded = self._runtime.execution.padded
        rounds = training_rounds(
            self._config, schedule, self._layout, backend.my_replicas, padded, self.step
        )
        stop, self._clock = False, time.perf_counter()
        with closing(prefetched(rounds)) as loader:
            while self.step < schedule.total_steps and not stop:
                stop = self._take_step(loader, recorder, stops)
                last = self.step == schedule.total_steps
                period = schedule.steps_per_epoch * self._config.train.validate_epochs
                best = (last or self.step % period == 0) and self._validate(recorder)
                due = self.step % self._config.output.checkpoint_steps == 0
                recorder.checkpoint(self.checkpoint, latest=last or stop or due, best=best)
        self._raise_any(recorder.problem)
        reasons = [reason for reason in backend.allgather(stops.reason()) if reason]
        return reasons[0] if self.step < schedule.total_steps else None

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
        if math.isfinite(totals.loss) and np.isfinite(totals.gradient).all():
            return
        work = self._schedule.work
        shares = self._schedule.shares(self.step, self._backend.my_replicas)
        names = {
            work.name_of(item): bool(np.isfinite(own).all())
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
            return False
        began = time.perf_counter()
        metrics, best = self._scorer.metrics(), self.progress["best"]
        recorder.validation(self.step, self._epoch, metrics)
        improved = metrics["loss"] is not None and (not best or metrics["loss"] < best["loss"])
        best = {"step": self.step, **metrics} if improved else best
        self.progress = self.progress | {"valid": metrics, "best": best}
        spent = time.perf_counter() - began
        self.timing.validation += spent
        self._clock += spent
        return improved

    def _raise_any(self, problem: Exception | None) -> None:
        for found in self._backend.allgather(problem):
            if found is not None:
                raise shared(found)

    @property
    def _epoch(self) -> int:
        return math.ceil(self.step / self._schedule.steps_per_epoch)
