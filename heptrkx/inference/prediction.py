"""`heptrkx predict`: scores and track candidates for events, labelled or not."""

import os
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit, softmax

from heptrkx.data.dataset import Dataset
from heptrkx.data.sources import DataSource
from heptrkx.errors import InputError
from heptrkx.inference.trained_run import Which, open_scorer
from heptrkx.runs.folder import RunFolder
from heptrkx.settings.loading import Overrides
from heptrkx.system.atomic import writing
from heptrkx.system.progress import progress
from heptrkx.tracking.builders import NO_TRACK
from heptrkx.tracking.submission import check_submission, write_submission

if TYPE_CHECKING:
    from heptrkx.inference.scorer import Scorer


def score_edges(
    run: str | os.PathLike[str],
    data: DataSource,
    *,
    checkpoint: Which = "latest",
    overrides: Overrides = (),
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each event's name and scores in [0, 1], in the input's own edge order.

    Under a launcher each rank yields its share of the events.
    """
    with open_scorer(run, data, checkpoint, overrides, labelled=False) as scorer:
        for event, logits, *_ in scorer.scores():
            yield scorer.dataset.names[event], _scores(scorer, event, logits)


def predict(
    run: str | os.PathLike[str],
    data: DataSource,
    output: str | os.PathLike[str],
    *,
    checkpoint: Which = "latest",
    submission: str | os.PathLike[str] | None = None,
    overrides: Overrides = (),
) -> dict[str, Any]:
    """Write `<event>.npz` into the folder `output` for every event, and return the counts.

    Each file has `score` [E] and `track_id` [N], in the input's own order. `submission` names a
    TrackML submission CSV to write as well. Ranks share the events.
    """
    folder = Path(output).expanduser()
    csv = None if submission is None else Path(submission).expanduser()

    def check(dataset: Dataset) -> None:
        if csv:
            if RunFolder(run).record().node_targets:
                raise InputError(f"{run}: classifies nodes, so it has no tracks to submit")
            check_submission(dataset, csv)
        _check(dataset, folder)

    with open_scorer(run, data, checkpoint, overrides, labelled=False, check=check) as scorer:
        ranks = scorer.backend.allgather(scorer.backend.together(lambda: _write(scorer, folder)))
        edges = int(scorer.dataset.n_edges.sum())
        result = {"graphs": len(scorer), "edges": edges, "tracks": sum(ranks), "dir": str(folder)}
        if csv:
            scorer.backend.from_first(lambda: write_submission(scorer.dataset, folder, csv))
            result["submission"] = str(csv)
        return result


def _scores(scorer: "Scorer", event: int, logits: np.ndarray) -> np.ndarray:
    if scorer.classes:
        return softmax(logits, axis=1) if len(logits) else logits
    # In float32 every logit past 17 would give exactly 1.
    return expit(logits[scorer.dataset.input_order(event)].astype(np.float64))


def _check(dataset: Dataset, folder: Path) -> None:
    """Every event needs a file of its own, and only an earlier prediction may be replaced."""
    name, count = Counter(dataset.names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} events are called {name}; predict on them into separate folders")
    for name in dataset.names:
        if "/" in name or "\0" in name:
            raise InputError(f"the event name {name!r} cannot be a file's")
        path = folder / f"{name}.npz"
        if path.exists() and not _is_prediction(path):
            raise InputError(f"{path}: exists, and is not a prediction; choose another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot write: {error.strerror}") from None


def _is_prediction(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return set(archive.namelist()) in (
                {"score.npy", f"{x}.npy"} for x in ("track_id", "label")
            )
    except (OSError, zipfile.BadZipFile):
        return False


def _write(scorer: "Scorer", folder: Path) -> int:
    """Returns how many tracks this rank found."""
    tracks = 0

    def save(event: int, logits: np.ndarray, **more: Any) -> None:
        with writing(folder / f"{scorer.dataset.names[event]}.npz") as file:
            np.savez(file, score=_scores(scorer, event, logits), **more)

    assert scorer.cut is not None
    for collision, graphs in progress(
        scorer.collisions(), "predicting", "event", total=scorer.share
    ):
        if scorer.classes:
            for event, logits, *_ in graphs:
                save(event, logits, label=logits.argmax(axis=1))
            continue
        logits = np.concatenate([graph.logits for graph in graphs])
        track_id = collision.tracks(logits, scorer.cut, scorer.config.tracks)
        tracks += int(track_id.max(initial=NO_TRACK)) + 1
        for graph, hits in zip(graphs, collision.hits, strict=True):
            save(graph.event, graph.logits, track_id=track_id[hits])
    return tracks
