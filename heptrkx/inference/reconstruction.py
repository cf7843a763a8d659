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
from heptrkx.data.survey import Survey
from heptrkx.errors import InputError, about, shared
from heptrkx.graph import EventGraph
from heptrkx.inference.event_check import EventCheck
from heptrkx.inference.trained_run import TELLING_EDGES, TrainedRun
from heptrkx.settings.data import DataSettings
from heptrkx.settings.values import DataSource
from heptrkx.system.progress import progress
from heptrkx.system.team import Team
from heptrkx.tracking.builders import prepare_builder
from heptrkx.tracking.linked_hits import LinkedGraph
from heptrkx.tracking.reference import Counts
from heptrkx.tracking.submission import TrackFile, check_track_file

log = logging.getLogger(__name__)

_HITS_LEFT_OUT = ("unsearched_hits", "hits_on_unknown_layers", "hits_without_position")


class Reconstructed(NamedTuple):
    name: str
    hit_id: np.ndarray  # [N]
    track_id: np.ndarray  # [N] each hit's track from 1, or 0
    unplaced: int  # hits that were left out, since they have no position
    counts: Counts
    survey: Survey
    seconds: float
    messages: list[Message]


class Reconstructor:
    """A run whose network has been started."""

    def __init__(self, run: TrainedRun, construction: Construction, check: EventCheck) -> None:
        from heptrkx.inference.graph_scorer import GraphScorer

        self._run, self._construction = run, construction
        self._score = GraphScorer(run.runtime, run.config.data.halo)
        self._check = check
        self._has_started = False

    def __call__(self, event: RawEvent) -> Reconstructed:
        began, run = time.perf_counter(), self._run
        assert run.task.score_cut is not None
        rows, report = np.arange(len(event.hit_id)), dict[str, Any](messages=[])
        (graph,) = self._construction.graphs(event.without_truth()._replace(hit_id=rows), report)
        if not self._has_started:
            began += self._start_with(graph, len(rows))
        linked, logits = LinkedGraph(graph, run.signature), self._score(graph, len(rows))
        track_id = np.zeros(len(rows), np.int32)
        found = linked.tracks(logits, run.task.score_cut, run.config.tracks)
        track_id[graph.node_columns["hit_id"]] = found + 1
        (survey,) = report["surveys"]
        counts = self._check.counts_of(linked, logits, survey)
        seconds, said = time.perf_counter() - began, report["messages"]
        return Reconstructed(
            event.name, event.hit_id, track_id, event.unplaced, counts, survey, seconds, said
        )

    def _start_with(self, graph: EventGraph, event_hits: int) -> float:
        """Hold the first graph of some size against the run's contract, and trace the network.

        Returns the seconds that it took.
        """
        began = time.perf_counter()
        if graph.n_edges >= TELLING_EDGES:
            self._has_started = True
            notes = {"build": self._construction.settings.model_dump()}
            with as_dataset(graph, graph.name, notes) as dataset:
                self._run.check(dataset, None, built=True)
            self._score(graph, event_hits)
        return time.perf_counter() - began


def reconstruct(run: TrainedRun, data: DataSource, output: Path) -> dict[str, Any]:
    """Under a launcher the ranks share the events, and rank 0 alone writes."""
    raw, construction = run.after(lambda: _prepare(run, data, output))
    team, check = run.runtime.backend, run.event_check()
    reconstructor = Reconstructor(run, construction, check)
    own = _outcomes(reconstructor, raw, run.config.data, team)
    totals, seconds = dict.fromkeys(("events", "hits", *_HITS_LEFT_OUT, "tracks"), 0), 0.0
    said, skipped = dict[Message, list[str]](), []
    with ExitStack() as stack:
        file = team.together(lambda: stack.enter_context(TrackFile(output, team.rank == 0)))
        total = len(raw.inputs) if raw.has_an_input_an_event else None
        bar = stack.enter_context(progress(None, "reconstructing", "event", total=total))
        while given := [x for x in team.allgather(team.together(lambda: next(own, None))) if x]:
            skipped += [each for each in given if isinstance(each, str)]
            done = [each for each in given if not isinstance(each, str)]
            team.together(functools.partial(_write, file, done))
            for outcome in done:
                check.add(outcome.name, outcome.counts, outcome.survey)
                totals = {key: totals[key] + more for key, more in _figures(outcome).items()}
                seconds += outcome.seconds
                for message in outcome.messages:
                    said.setdefault(message, []).append(outcome.name)
            bar.update(len(done))
        if not totals["events"]:
            raise shared(
                InputError(f"{label_of(data)}: {skipped[0] if skipped else 'has no events'}")
            )
        odd = check.finish()
        team.together(file.close)
    messages = [
        (level, f"{names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {text}")
        for (level, text), names in said.items()
    ]
    tell({"messages": messages, "skipped": skipped})
    return {
        **totals,
        "odd_events": odd,
        "seconds_per_event": seconds / totals["events"],
        "ranks": team.size,
        "skipped": skipped,
        "path": str(output),
    }


def _figures(outcome: Reconstructed) -> dict[str, int]:
    hits, survey = len(outcome.hit_id), outcome.survey
    left_out = hits - sum(survey.searched), survey.unknown, outcome.unplaced
    counts = {"events": 1, "hits": hits, **dict(zip(_HITS_LEFT_OUT, left_out, strict=True))}
    return counts | {"tracks": int(outcome.track_id.max(initial=0))}


def _write(file: TrackFile, outcomes: list[Reconstructed]) -> None:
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
) -> Iterator[Reconstructed | str]:
    """Of this rank's files; or, where those are too few, of its events in all of them. An input
    that is skipped gives its problem."""
    by_file = len(raw.inputs) >= team.size or raw.has_an_input_an_event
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
                    outcome = reconstructor(event)
                yield outcome._replace(messages=[*held, *outcome.messages])
        except InputError as error:
            if not reading.skip_bad:
                raise
            if by_file or team.rank == 0:
                yield str(error)
