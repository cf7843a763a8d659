"""Choosing the graphs a step, the length and the learning rate from the data and the replicas.

More graphs a step save steps only down to a floor (McCandlish et al., arXiv:1812.06162), which
grows as the root of a run's length (Zhang et al., arXiv:2410.21676). docs/sooner.md has the rule.
"""

import logging
import math
from typing import Any, NamedTuple

from heptrkx.planning.sharing import Sharing
from heptrkx.planning.subgraphs import Subgraphs
from heptrkx.settings.loading import flatten
from heptrkx.settings.recipe import USUAL_EPOCHS, filled, open_keys, optimiser_of, plain_recipe
from heptrkx.settings.sections import Config

log = logging.getLogger(__name__)

_FLOOR = 8  # steps, times the root of those that the run takes at one graph a step
_MOST_RATE = 2.0  # times that for one graph a step
_TARGETS_A_PASS = 100_000  # that Shampoo needs for each pass beyond the usual number
_TOO_FEW = 0.6  # of the steps that would give the same model
# `train.epochs=auto` shows the model about so many graphs, and no more edges or epochs than these.
_ENOUGH_GRAPHS, _MOST_EDGES, _MOST_EPOCHS = 3000, 200_000_000, 40


class Scale(NamedTuple):
    config: Config  # with its recipe settled
    chosen: dict[str, Any]  # those settings
    doubling_gain: float  # how many times as soon twice the replicas would end, communication aside
    warning: str | None

    def announce(self) -> None:
        if self.chosen:
            said = (f"{key}={value}" for key, value in self.chosen.items())
            log.info("chosen from the model, the data and the ranks: %s", ", ".join(said))
        log.info(
            "on twice the ranks this run would be about %.1f times as fast, less communication",
            self.doubling_gain,
        )
        if self.warning:
            log.warning("%s", self.warning)


def choose_scale(config: Config, subgraphs: Subgraphs, sharing: Sharing, replicas: int) -> Scale:
    rule = _Rule(config, subgraphs, sharing)
    per_step = rule.graphs_per_step(replicas)
    optimiser = optimiser_of(config)
    if not config.train.optimiser and rule.invites_learning_by_heart():
        optimiser = "adam"
    values = plain_recipe(config, optimiser)
    values |= {"batching.graphs_per_step": per_step, "train.epochs": rule.epochs(per_step)}
    if optimiser == "shampoo":
        rate = values["train.learning_rate"] * rule.rate_factor(per_step)
        values["train.learning_rate"] = float(f"{rate:.2g}")
    settled = filled(config, values)
    used = flatten(settled.model_dump())
    idle = ["train.epochs"] if config.train.max_steps else []
    chosen = {key: used[key] for key in open_keys(config) if key in values and key not in idle}
    gain = rule.duration(replicas) / rule.duration(2 * replicas)
    return Scale(settled, chosen, gain, rule.warning(per_step))


def suitable_epochs(subgraphs: Subgraphs) -> int:
    """What `auto` stands for at one graph a step."""
    edges = max(int(subgraphs.n_edges.sum()), 1)
    by_graphs = math.ceil(_ENOUGH_GRAPHS / len(subgraphs.graph_ids))
    before_learning_by_heart = min(5 + edges // 200, _MOST_EPOCHS)
    return min(by_graphs, math.ceil(_MOST_EDGES / edges), before_learning_by_heart)


class _Rule:
    def __init__(self, config: Config, subgraphs: Subgraphs, sharing: Sharing) -> None:
        self._config, self._sharing, self._graphs = config, sharing, len(subgraphs.graph_ids)
        self._follows_scale = config.model.spec.recipe.follows_scale
        self._targets = int(max(subgraphs.n_edges.sum(), subgraphs.n_nodes.sum()))
        epochs = config.train.epochs
        self._is_length_open = epochs in (None, "auto")
        self._epochs = suitable_epochs(subgraphs) if epochs == "auto" else epochs or USUAL_EPOCHS
        self._alone = self._epochs * self._graphs  # steps, at one graph each
        self._floor = min(_FLOOR * math.sqrt(self._alone), self._alone)

    def invites_learning_by_heart(self) -> bool:
        """Over many passes of few targets, Shampoo would fit them better and new ones worse."""
        passes = (self._config.train.max_steps or self._alone) / self._graphs
        return passes > USUAL_EPOCHS + self._targets / _TARGETS_A_PASS

    def graphs_per_step(self, replicas: int) -> int:
        """Past the number that still helps, replicas share graphs as far as that pays."""
        if (given := self._config.batching.graphs_per_step) != "auto":
            return given
        if self._config.train.max_steps or not self._follows_scale:
            return replicas
        helpful = self._alone / self._floor * (2 if self._is_length_open else 1)
        pieces = min(math.ceil(replicas / helpful), replicas)
        return replicas // self._sharing.paying_count(pieces)

    def epochs(self, per_step: int) -> int:
        if not (self._is_length_open and self._follows_scale):
            return self._epochs
        needed = self._needed_steps(per_step) / self._steps_an_epoch(per_step)
        return max(round(needed), self._epochs)

    def rate_factor(self, per_step: int) -> float:
        return min(math.sqrt(self._alone / self._needed_steps(per_step)), _MOST_RATE)

    def duration(self, replicas: int) -> float:
        """Of the whole run, in the time that one replica takes for one graph."""
        per_step = self.graphs_per_step(replicas)
        graphs = min(per_step, self._graphs)
        count = self._sharing.paying_count(replicas // graphs)
        share = self._sharing.slicing(count).edges if count > 1 else math.ceil(graphs / replicas)
        return self._steps(per_step) * share

    def warning(self, per_step: int) -> str | None:
        steps, needed = self._steps(per_step), round(self._needed_steps(per_step))
        train, is_chosen = self._config.train, self._config.batching.graphs_per_step == "auto"
        if train.max_steps or not is_chosen or steps >= _TOO_FEW * needed:
            return None
        enough = math.ceil(needed / self._steps_an_epoch(per_step))
        return (
            f"at {per_step} graphs a step, {self.epochs(per_step)} epochs are only {steps:,} "
            f"steps, so the model will be worse than one rank's. That takes about {needed:,}: "
            f"--set train.epochs={enough}"
        )

    def _needed_steps(self, per_step: int) -> float:
        """For the model that one graph a step would give."""
        return self._floor + (self._alone - self._floor) / min(per_step, self._graphs)

    def _steps(self, per_step: int) -> int:
        own = self.epochs(per_step) * self._steps_an_epoch(per_step)
        return self._config.train.max_steps or own

    def _steps_an_epoch(self, per_step: int) -> int:
        return math.ceil(self._graphs / per_step)
