"""Writing what a trained run makes of events, labelled or not."""

import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.track_files import check_submission, write_submission
from heptrkx.errors import InputError, writing_to
from heptrkx.inference.scorer import Scorer
from heptrkx.inference.trained_run import TrainedRun
from heptrkx.performance.event_check import EventCheck
from heptrkx.settings.values import DataSource
from heptrkx.specs.tasks import TASKS
from heptrkx.system.atomic import writing
from heptrkx.system.progress import progress
from heptrkx.tasks.task import Task


def predict(
    run: TrainedRun, data: DataSource, folder: Path, submission: Path | None
) -> dict[str, Any]:
    def check(dataset: Dataset) -> None:
        if submission:
            run.require_tracks()
            check_submission(dataset, submission)
        _check(dataset, folder)

    run.require_graphs(data)
    with run.scoring(data, None, check) as scorer:
        team, checked = scorer.team, run.event_check()
        tracks = team.allgather(team.together(lambda: _write(run.task, scorer, checked, folder)))
        result = scorer.sizes() | {"tracks": sum(tracks), "dir": str(folder)}
        if odd := checked.finish(team):
            result["odd_events"] = odd
        if submission:
            team.from_first(lambda: write_submission(scorer.dataset, folder, submission))
            result["submission"] = str(submission)
        return result


def _check(dataset: Dataset, folder: Path) -> None:
    """Every graph needs a file of its own, and only an earlier prediction may be replaced."""
    name, count = Counter(dataset.names).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"{count} {dataset.noun}s are called {name}; predict on them into separate folders"
        )
    for name in dataset.names:
        if "/" in name or "\0" in name:
            raise InputError(f"the {dataset.noun} name {name!r} cannot be a file's")
        path = folder / f"{name}.npz"
        if path.exists() and not _is_prediction(path):
            raise InputError(f"{path}: exists, and is not a prediction; choose another folder")
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)


def _is_prediction(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {name.removesuffix(".npy") for name in archive.namelist()}
    except (OSError, zipfile.BadZipFile):
        return False
    return any(arrays == set(spec.outputs) for spec in TASKS.values())


def _write(task: Task, scorer: Scorer, check: EventCheck, folder: Path) -> int:
    """Returns how many tracks this rank found."""
    tracks, count = 0, len(scorer.own_events)
    for event in progress(scorer.events(), "predicting", "event", total=count):
        if not task.on_nodes:
            check.add_scored(event.findings, event.survey)
        prediction = task.predict(event)
        tracks += prediction.tracks
        for graph, arrays in zip(event.graphs, prediction.arrays, strict=True):
            with writing(folder / f"{scorer.dataset.names[graph.graph_id]}.npz") as file:
                np.savez(file, **arrays)  # type: ignore[arg-type]
    return tracks
