"""The training loop, the same under every backend. It computes steps; callbacks do the rest."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np
import tensorflow as tf

from heptrkx.errors import InputError, TrainingError, shared
from heptrkx.inference.runtime import Runtime
from heptrkx.loading.loader import Loader, ReplicaBatches
from heptrkx.planning.schedule import Schedule
from heptrkx.settings.sections import TrainSettings
from heptrkx.training.callbacks.callback import Callbacks
from heptrkx.training.exchange import Status, Totals, exchange
from heptrkx.training.gradients import Gradients
from heptrkx.training.optimiser import learning_rate
from heptrkx.training.state import State
from heptrkx.training.timing import Timing

_LARGEST_GRADIENT = 1e18  # Adam keeps its square, in float32


class Loop:
    def __init__(
        self, runtime: Runtime, schedule: Schedule, loader: Loader, settings: TrainSettings
    ) -> None:
        self._backend, self._schedule = runtime.backend, schedule
        self._loader, self._settings = loader, settings
        self.gradients = Gradients(runtime, loader.layout)
        self.state = State(runtime, settings, schedule.total_steps)
        self.timing = Timing()

    def run(self, callbacks: Callbacks) -> None:
        """Train to the end of the run, or until a callback on any rank asks to stop."""
        state = self.state
        self.timing.start()
        callbacks.on_start()
        with closing(self._loader.batches(state.step)) as batches:
            while not (state.finished or state.stopping):
                callbacks.on_step(self._take_step(batches, callbacks))
        self._raise_any(state.problem)

    def _take_step(
        self, batches: Iterator[ReplicaBatches], callbacks: Callbacks
    ) -> dict[str, float]:
        """One update of the weights. Returns its figures, which are the same on every rank."""
        state, schedule, compiled = self.state, self._schedule, len(self.gradients.compiled)
        problem: Exception | None = state.problem
        try:
            sums, loading, edges = self._own_gradients(batches)
        except InputError as error:
            sums, loading, edges, problem = self.gradients.zeros(), 0.0, 0, error
        if self._backend.device == "GPU":
            sums[0][-1].numpy()  # the device runs behind Python; wait, so its time is compute
        own = Status(
            stop=callbacks.stop_reason() is not None,
            failed=problem is not None,
            compiled=not self.timing.compiling or len(self.gradients.compiled) > compiled,
            busy=self.timing.elapsed(),
            edges=edges,
        )
        totals = exchange(self._backend, sums, own)
        graph_ids, edges = schedule.graph_ids(state.step), totals.status.edges
        if schedule.subgraphs.samples is None:  # a halo's edges do not count
            edges = int(schedule.subgraphs.dataset.n_edges[graph_ids].sum())
        self.timing.end_step(loading, own.busy, totals.status, edges)
        if totals.status.failed:
            self._raise_any(problem)
        self._check_finite(totals, sums)

        state.step, state.stopping = state.step + 1, totals.status.stop
        rate, norm = learning_rate(self._settings, state.step, state.total_steps), 0.0
        if totals.weight:  # a step with no edges has nothing to learn from
            norm = state.optimiser.apply(totals.gradient, rate, state.step)
        state.average.update(state.step)
        return {
            "loss": totals.loss,
            "learning_rate": rate,
            "gradient_norm": norm,
            "epoch": schedule.epoch_of(state.step),
            "graphs": len(graph_ids),
            "edges": edges,
        }

    def _own_gradients(
        self, coming: Iterator[ReplicaBatches]
    ) -> tuple[Sequence[tf.Tensor], float, int]:
        """Each local replica's sum over its share, the seconds waited for it, and its edges."""
        sums: Sequence[tf.Tensor] = []
        loading, edges, ends_step = 0.0, 0, False
        while not ends_step:
            asked = time.perf_counter()
            batches, activations, ends_step = next(coming)
            loading += time.perf_counter() - asked
            edges += sum(int(batch.n_edge[:-1].sum()) for batch in batches)
            if batches:
                more = self.gradients(batches, activations)
                sums = list(map(tf.add, sums, more)) if sums else more
        return sums or self.gradients.zeros(), loading, edges

    def _check_finite(self, totals: Totals, sums: Sequence[tf.Tensor]) -> None:
        limit = math.inf if self._settings.clip_norm else _LARGEST_GRADIENT
        if math.isfinite(totals.loss) and np.abs(totals.gradient).max(initial=0) < limit:
            return
        subgraphs, step = self._schedule.subgraphs, self.state.step
        shares = self._schedule.shares(step, self._backend.my_replicas)
        names = {
            subgraphs.name_of(row): bool(np.abs(own).max() < limit)
            for share, own in zip(shares, sums, strict=True)
            for batch in share
            for row in batch
        }
        every = {
            name: fine for rank in self._backend.allgather(names) for name, fine in rank.items()
        }
        culprits = [name for name, fine in every.items() if not fine] or list(every)
        raise shared(
            TrainingError(
                f"step {step + 1}: the loss or its gradient is not finite on "
                f"{subgraphs.dataset.noun} {' or '.join(culprits[:8])}. It did not reach the "
                "weights. Check the scale of its features, lower train.learning_rate, "
                "or set train.clip_norm."
            )
        )

    def _raise_any(self, problem: Exception | None) -> None:
        for found in self._backend.allgather(problem):
            if found is not None:
                raise shared(found)
