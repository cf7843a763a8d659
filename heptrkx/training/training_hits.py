"""The raw events of a run that trains in stages, and what is made of them for each stage."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.hits.cache import Recipe, open_hits, read_event
from heptrkx.data.ingest import Input, Report, ingest
from heptrkx.data.store import paths
from heptrkx.errors import InputError
from heptrkx.event.graph import EventGraph
from heptrkx.event.hits import Hits
from heptrkx.event.truth import Truth
from heptrkx.planning.graph_filter import hold_out
from heptrkx.reconstruction.graphs.builder import trained_builder
from heptrkx.runs.manifest import changed_build_settings
from heptrkx.settings.sections import Config
from heptrkx.specs.methods import METHODS
from heptrkx.specs.tasks import TASKS
from heptrkx.system import native
from heptrkx.system.stop_requests import stop_if_requested
from heptrkx.system.team import Team
from heptrkx.training.variations import with_faults, without_some_cells

# The stages before the network are small, and see only some events: so many, or more if that is
# what it takes to have so many hits. The network gets all.
_FITTING, _VALIDATING = (40, 200_000), (2, 20_000)
_MORE_EVENTS = 15  # times, at most

Events = tuple[Dataset, np.ndarray]  # hits, and which of their events


class TrainingHits:
    def __init__(self, config: Config, most_hits: int) -> None:
        """The small models are fitted to events that have up to `most_hits` between them."""
        native.library()  # without a compiler, say so before reading anything
        self._config, data = config, config.data
        self.datasets = {
            key: open_hits(named, data, key)
            for key, named in (("data.train", data.train), ("data.valid", data.valid))
            if named
        }
        train = self.datasets["data.train"]
        valid, own = self.datasets.get("data.valid", train), np.arange(len(train))
        held = np.arange(len(valid))
        if valid is train:  # as the network's stage will divide them, and say
            own, held = hold_out(train.names, config.train.seed, quietly=True)
        own = np.random.default_rng(0).permutation(own)
        self._numbers = {at: number for number, at in enumerate(own.tolist())}
        self.fitting = train, np.sort(_first(train, own, *_FITTING, most_hits))
        self.validating = valid, _first(valid, held, *_VALIDATING, most_hits // 6)

    def close(self) -> None:
        for dataset in self.datasets.values():
            dataset.close()

    def fingerprints(self) -> dict[str, str]:
        return {key: x.fingerprint(np.arange(len(x))) for key, x in self.datasets.items()}

    def identity(self, team: Team) -> dict[str, Any]:
        """What fixes the construction. All ranks call this together."""
        config = self._config
        settings = {f"build.{k}": v for k, v in changed_build_settings(config.build).items()}
        settings |= {"train.seed": config.train.seed, "train.init_from": config.train.init_from}
        truth = {k: x.truth_fingerprint(np.arange(len(x)), team) for k, x in self.datasets.items()}
        return settings | {key: own + truth[key] for key, own in self.fingerprints().items()}

    def fitting_events(self) -> Iterator[tuple[Hits, Truth]]:
        return _read(*self.fitting)

    def validating_events(self) -> Iterator[tuple[Hits, Truth]]:
        return _read(*self.validating)

    def write(self, events: Events, recipe: Recipe, path: Path, team: Team) -> None:
        """Write the store of these events, unless it is there. The ranks share the work."""
        if team.from_first(path.exists):
            return
        dataset, chosen = events
        places = {Path(f"{dataset.label} {at}"): int(at) for at in chosen}
        produce = functools.partial(self._produce, dataset, places, recipe)
        inputs = [Input(name, []) for name in places]
        doing = "building", "event"
        ingest(inputs, produce, path, recipe.identity, team, False, recipe.summarise, doing)

    def _produce(
        self, data: Dataset, places: dict[Path, int], recipe: Recipe, source: Input, report: Report
    ) -> Iterator[EventGraph]:
        hits, truth = read_event(data, at := places[source.path])
        given, number = hits, self._numbers.get(at) if data is self.fitting[0] else None
        if number is not None:
            given = hits = without_some_cells(hits, number)
            if METHODS[self._config.build.method].trains_with_faults:
                hits, truth = with_faults(hits, truth, number)
        yield from recipe.make(hits, truth, report)
        if hits is not given:  # the faults are our doing, and nothing to warn of
            report.get("messages", []).clear()


def _read(dataset: Dataset, events: np.ndarray) -> Iterator[tuple[Hits, Truth]]:
    for at in events:
        stop_if_requested()
        yield read_event(dataset, at)


def checked_hits(config: Config) -> TrainingHits:
    """Open the hits, and refuse now any setting that only the last stage would stumble over."""
    if not TASKS[config.model.task].makes_tracks:
        raise InputError(f"build.method={config.build.method} needs model.task=edge")
    hits = TrainingHits(config, trained_builder(config.build.method).FITTING_HITS)
    of_pt = {"train.low_pt": config.train.low_pt}
    of_pt["tracks.particle_min_pt"] = config.tracks.particle_min_pt
    needing_pt = [key for key, value in of_pt.items() if value]
    undoing = [f"--set {key}=null" for key in needing_pt]
    if config.train.low_pt:
        undoing.append(f"--set train.low_pt_weight={Config().train.low_pt_weight:g}")
    for dataset in hits.datasets.values():
        if needing_pt and not (has_pt := dataset.has(paths.column("particles", "pt"))).all():
            raise InputError(
                f"{dataset.label}: {dataset.names[np.argmin(has_pt)]} has no true pT, which "
                f"{' and '.join(needing_pt)} need. Give a column pt, or px, py and pz, on the "
                "hits' rows or in a table of particles beside them; data.columns names them. To do "
                f"without: {' '.join(undoing)}"
            )
        if (
            config.tracks.builder in ("layers", "claims")
            and not read_event(dataset, 0)[0].has_layers
        ):
            raise InputError(
                f"{dataset.label}: {dataset.names[0]} has no layer ids, which "
                f"tracks.builder={config.tracks.builder} needs. Name their column: "
                "--set data.columns.layer_id=NAME"
            )
    if config.train.augment not in ("auto", []) and config.data.edge_features:
        raise InputError(
            "train.augment would leave features at odds with the hits, since those that "
            f"build.method={config.build.method} gives an edge follow no formula of r, phi and z. "
            "To train without it: --set 'train.augment=[]'"
        )
    return hits


def _first(
    dataset: Dataset, events: np.ndarray, count: int, fewest_hits: int, most_hits: int
) -> np.ndarray:
    before = np.cumsum(dataset.n_nodes[events]) - dataset.n_nodes[events]
    wanted = (np.arange(len(events)) < count) | (before < fewest_hits)
    return events[wanted & (before < most_hits)][: _MORE_EVENTS * count]
