"""Many inputs into one store: on all cores and ranks, and resumable.

Each input becomes a part file in a folder beside the store, named after the input's size and time,
the settings and the readers' code. An interrupted job finds its finished parts there. Rank 0 then
joins them.
"""

import functools
import json
import logging
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from heptrkx.data.messages import counted, held_messages
from heptrkx.data.store.encoding import Encoded, encode, load_all
from heptrkx.data.store.writer import write_store
from heptrkx.errors import InputError, cause_of, writing_to
from heptrkx.event.graph import EventGraph
from heptrkx.system.atomic import replacing, write_text
from heptrkx.system.cache import digest, graph_code_digest
from heptrkx.system.locks import exclusive
from heptrkx.system.progress import progress
from heptrkx.system.stop_requests import stop_if_requested
from heptrkx.system.team import Team
from heptrkx.system.workers import in_workers

log = logging.getLogger(__name__)

Report = dict[str, Any]

_OR_SKIP = ". To go on without this file: --skip-bad"
_WORTH_WORKERS = 1 << 20  # bytes of input


class Input(NamedTuple):
    path: Path
    files: Sequence[Path]  # all that its graphs depend on
    alone: bool = False  # whether the data has no other input, which can change its events' names
    with_truth: bool = True  # False leaves any truth in its files unread

    def stamp(self) -> list[Any]:
        try:
            return [
                (os.path.abspath(f), f.stat().st_size, f.stat().st_mtime_ns) for f in self.files
            ]
        except OSError as error:
            raise InputError(f"{error.filename}: cannot read it: {cause_of(error)}") from None


# Yields an input's graphs, and may put figures that JSON can hold into the report.
Producer = Callable[[Input, Report], Iterable[EventGraph]]


def ingest(
    inputs: Sequence[Input],
    produce: Producer,
    output: Path,
    settings: Any,
    team: Team,
    skip_bad: bool = False,
    summarise: Callable[[list[Report]], Report] | None = None,
    doing: tuple[str, str] = ("reading", "file"),
    float16: bool = False,
) -> None:
    """Write the store. Its notes get the summary of the reports, and what was skipped.

    `doing` is the label and the unit of the progress bar.
    """
    folder, how = output.with_name(f".{output.name}.parts"), [settings, float16]
    make = functools.partial(_make_part, produce, float16)
    parts = [
        folder / digest([graph_code_digest(), how, each.path.name, each.stamp(), each.alone])
        for each in inputs
    ]
    mine = list(zip(inputs, parts, strict=True))[team.rank :: team.size]

    def join(skipped: dict[str, str]) -> None:
        made = {e.path: p for e, p in zip(inputs, parts, strict=True) if str(e.path) not in skipped}
        if not made:
            raise InputError(f"every input was skipped; the first: {next(iter(skipped.values()))}")
        if not all(part.exists() for part in made.values()):
            if team.size == 1:
                raise InputError(f"{output}: another job has removed the parts in {folder}")
            raise InputError(f"{folder}: is not shared by all ranks; write to a folder that is")
        reports = {path: json.loads(p.with_suffix(".json").read_text()) for path, p in made.items()}
        for path, problem in _misfits(reports):
            if not skip_bad:
                raise InputError(problem + _OR_SKIP)
            skipped[str(path)] = problem
            del made[path], reports[path]
        messages = counted([report["messages"] for report in reports.values()])
        notes = summarise(list(reports.values())) if summarise else {}
        notes |= {"messages": messages, "skipped": sorted(skipped.values())}
        write_store(_graphs(made.values()), output, notes)
        shutil.rmtree(folder, ignore_errors=True)

    with ExitStack() as stack:
        lease = exclusive(folder, str(output))
        team.together(lambda: stack.enter_context(lease) if team.rank == 0 else None)
        own = team.together(lambda: _make_parts(mine, make, folder, skip_bad, team.cores, doing))
        problems = {path: why for rank in team.allgather(own) for path, why in rank.items()}
        team.from_first(lambda: join(problems))


def _misfits(reports: dict[Path, Report]) -> list[tuple[Path, str]]:
    """Inputs whose graphs one model could not read beside those of most inputs."""
    firsts = {path: Encoded(*report["first"]) for path, report in reports.items()}
    commonest = Counter(str(first.traits) for first in firsts.values()).most_common(1)[0][0]
    usual = next(first for first in firsts.values() if str(first.traits) == commonest)
    problems = ((path, first.difference(usual)) for path, first in firsts.items())
    return [(path, f"{path}: {problem}") for path, problem in problems if problem]


def _graphs(parts: Iterable[Path]) -> Iterator[Encoded]:
    for part in parts:
        with part.open("rb") as file:
            yield from load_all(file)


def _make_parts(
    work: Sequence[tuple[Input, Path]],
    make: Callable[[tuple[Input, Path]], tuple[Path, str | None]],
    folder: Path,
    skip_bad: bool,
    cores: int,
    doing: tuple[str, str],
) -> dict[str, str]:
    """Returns the problem with each input that was skipped."""
    todo = [(each, part) for each, part in work if not part.exists()]
    if len(todo) < len(work):
        log.info("resuming: %d of %d inputs are done", len(work) - len(todo), len(work))
    skipped = {}
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        size = sum(stamp[1] for each, _ in todo for stamp in each.stamp())
        outcomes = in_workers(make, todo, cores if size >= _WORTH_WORKERS else 1)
        for path, problem in progress(outcomes, *doing, total=len(todo)):
            if problem and not skip_bad:
                raise InputError(
                    problem if len(work) == 1 or "--set" in problem else problem + _OR_SKIP
                )
            if problem:
                skipped[str(path)] = problem
            stop_if_requested(has_saved=not problem)
    return skipped


def _make_part(
    produce: Producer, float16: bool, job: tuple[Input, Path]
) -> tuple[Path, str | None]:
    each, part = job
    path = each.path
    report: Report = {}
    try:
        with held_messages() as report["messages"], replacing(part) as partial:
            with partial.open("wb") as file:
                for graph in (encode(given, float16) for given in produce(each, report)):
                    first = Encoded(*report.setdefault("first", graph[:3]))
                    if problem := graph.difference(first):
                        raise InputError(problem)
                    if file.tell():  # an input of one graph is as good as done
                        stop_if_requested()
                    graph.dump(file)
            if "first" not in report:
                raise InputError("holds no events")
            write_text(part.with_suffix(".json"), json.dumps(report))
    except InputError as error:
        named = str(error).startswith(tuple(map(str, (path, *each.files))))
        return path, str(error) if named else f"{path}: {error}"
    return path, None
