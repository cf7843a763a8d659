"""From raw hits to a file of tracks, an event at a time, with no truth."""

import functools
import itertools
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from heptrkx.construction.method import Construction
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.hits.reading import RawData, require_raw
from heptrkx.data.messages import Message, held_messages, tell
from heptrkx.data.opening import as_dataset
from heptrkx.data.sources import holds_graphs, label_of
from heptrkx.errors import InputError, about, shared
from heptrkx.graph import EventGraph
from heptrkx.inference.trained_run import TELLING_EDGES, TrainedRun
from heptrkx.settings.data import DataSettings
from heptrkx.settings.values import DataSource
from heptrkx.system.progress import progress
from heptrkx.system.team import Team
from heptrkx.tracking.builders import prepare_builder
from heptrkx.tracking.linked_hits import LinkedGraph
from heptrkx.tracking.submission import TrackFile, check_track_file

log = logging.getLogger(__name__)


class Reconstructor:
    """A run whose network has been started."""

    def __init__(self, run: TrainedRun, construction: Construction) -> None:
        from heptrkx.inference.graph_scorer import GraphScorer

        self._run, self._construction = run, construction
        self._score = GraphScorer(run.runtime, run.config.data.halo)
        self.messages: list[Message] = []  # of the last event

    def __call__(self, event: RawEvent) -> np.ndarray:
        """[N] each hit's track from 1, or 0."""
        run, graph = self._run, self._graph(event)
        assert run.task.score_cut is not None
        linked = LinkedGraph(graph, run.signature)
        found = linked.tracks(
            self._score(graph, len(event.hit_id)), run.task.score_cut, run.config.tracks
        )
        track_id = np.zeros(len(event.hit_id), np.int32)
        track_id[graph.node_columns["hit_id"]] = found + 1
        return track_id

    def start_with(self, event: RawEvent) -> bool:
        """Hold its graph against the run's contract, and trace the network. False if it is too
        small to stand for the others."""
        if not (graph := self._graph(event)).n_edges:
            return False
        notes = {"build": self._construction.settings.model_dump()}
        with as_dataset(graph, event.name, notes) as dataset:
            self._run.check(dataset, None, built=True)
        self._score(graph, len(event.hit_id))
        return graph.n_edges >= TELLING_EDGES

    def _graph(self, event: RawEvent) -> EventGraph:
        rows, report = np.arange(len(event.hit_id)), dict[str, Any](messages=[])
        (graph,) = self._construction.graphs(event.without_truth()._replace(hit_id=rows), report)
        self.messages = report["messages"]
        return graph


class _Outcome(NamedTuple):
    name: str
    hit_id: np.ndarray
    track_id: np.ndarray
    seconds: float
    messages: list[Message]
    skipped: str | None = None  # the problem with an input, in place of an event


def reconstruct(run: TrainedRun, data: DataSource, output: Path) -> dict[str, Any]:
    """Under a launcher the ranks share the events, and rank 0 alone writes."""
    raw, construction = run.after(lambda: _prepare(run, data, output))
    team, reconstructor = run.runtime.backend, Reconstructor(run, construction)
    own = _outcomes(reconstructor, raw, run.config.data, team)
    events, hits, tracks, seconds = 0, 0, 0, 0.0
    said, skipped = dict[Message, list[str]](), []
    with ExitStack() as stack:
        file = team.together(lambda: stack.enter_context(TrackFile(output, team.rank == 0)))
        total = len(raw.inputs) if raw.has_an_input_an_event else None
        bar = stack.enter_context(progress(None, "reconstructing", "event", total=total))
        while done := [x for x in team.allgather(team.together(lambda: next(own, None))) if x]:
            skipped += [outcome.skipped for outcome in done if outcome.skipped]
            done = [outcome for outcome in done if not outcome.skipped]
            team.together(functools.partial(_write, file, done))
            for outcome in done:
                events, hits = events + 1, hits + len(outcome.hit_id)
                tracks += int(outcome.track_id.max(initial=0))
                seconds += outcome.seconds
                for message in outcome.messages:
                    said.setdefault(message, []).append(outcome.name)
            bar.update(len(done))
        if not events:
            raise shared(
                InputError(f"{label_of(data)}: {skipped[0] if skipped else 'has no events'}")
            )
        team.together(file.close)
    messages = [
        (level, f"{names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {text}")
        for (level, text), names in said.items()
    ]
    tell({"messages": messages, "skipped": skipped})
    return {
        "events": events,
        "hits": hits,
        "tracks": tracks,
        "seconds_per_event": seconds / events,
        "ranks": team.size,
        "skipped": skipped,
        "path": str(output),
    }


def _write(file: TrackFile, outcomes: list[_Outcome]) -> None:
    for outcome in outcomes:
        file.add(outcome.name, outcome.hit_id, outcome.track_id)


def require_tracks(run: TrainedRun) -> None:
    if not run.task.spec.makes_tracks:
        raise InputError(f"{run.folder.name}: has model.task={run.config.model.task}: no tracks")


def _prepare(run: TrainedRun, data: DataSource, output: Path) -> tuple[RawData, Construction]:
    require_tracks(run)
    try:
        raw = require_raw(data, run.config.data).without_truth()
    except InputError as error:
        hint = ". For graphs there is `heptrkx predict`" if holds_graphs(data) else ""
        raise InputError(f"{error}{hint}") from None
    check_track_file(output)
    construction = run.construction(raw)
    prepare_builder(run.config.tracks)
    return raw if construction.reads_cells else raw.without_cells(), construction


def _outcomes(
    reconstructor: Reconstructor, raw: RawData, reading: DataSettings, team: Team
) -> Iterator[_Outcome]:
    """Of this rank's files; or, where those are too few, of its events in all of them."""
    by_file, has_started = len(raw.inputs) >= team.size or raw.has_an_input_an_event, False
    turns = itertools.repeat(team.rank) if by_file else itertools.cycle(range(team.size))
    for source in raw.inputs[team.rank :: team.size] if by_file else raw.inputs:
        events = raw.checked(source, reading)
        try:
            while True:
                with held_messages() as held:
                    event = next(events, None)
                if event is None:
                    break
                if next(turns) != team.rank:
                    continue
                with about(source.path):
                    has_started = has_started or reconstructor.start_with(event)
                    began = time.perf_counter()
                    track_id = reconstructor(event)
                seconds, said = time.perf_counter() - began, [*held, *reconstructor.messages]
                yield _Outcome(event.name, event.hit_id, track_id, seconds, said)
        except InputError as error:
            if not reading.skip_bad:
                raise
            if by_file or team.rank == 0:
                yield _Outcome("", np.zeros(0), np.zeros(0), 0.0, [], str(error))
