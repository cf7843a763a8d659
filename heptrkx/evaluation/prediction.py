"""`heptrkx predict`: scores and track candidates for events, labelled or not."""

import os
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit, softmax

from heptrkx.atomic import replacing
from heptrkx.config_loading import Overrides
from heptrkx.data.dataset import Dataset
from heptrkx.data.sources import DataSource
from heptrkx.errors import InputError
from heptrkx.evaluation.tracks import NO_TRACK, connected_components
from heptrkx.evaluation.trained_run import Which, open_scorer
from heptrkx.progress import progress

if TYPE_CHECKING:
    from heptrkx.training.scoring import Scorer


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
    overrides: Overrides = (),
) -> dict[str, Any]:
    """Write `<event>.npz` into the folder `output` for every event, and return the counts.

    Each file has `score` [E] and `track_id` [N], in the input's own order. Tracks are the
    connected components of the edges that score above 0.5. Ranks share the events.
    """
    folder = Path(output).expanduser()
    with open_scorer(
        run, data, checkpoint, overrides, labelled=False, check=lambda d: _check(d, folder)
    ) as scorer:
        ranks = scorer.backend.allgather(scorer.backend.together(lambda: _write(scorer, folder)))
        edges = int(scorer.dataset.n_edges.sum())
        return {"graphs": len(scorer), "edges": edges, "tracks": sum(ranks), "dir": str(folder)}


def _scores(scorer: "Scorer", event: int, logits: np.ndarray) -> np.ndarray:
    if scorer.classes:
        return softmax(logits, axis=1) if len(logits) else logits
    return expit(logits[scorer.dataset.input_order(event)])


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
    dataset, tracks = scorer.dataset, 0
    for event, logits, *_ in progress(scorer.scores(), "predicting", "event", total=scorer.share):
        arrays: dict[str, Any] = {"score": _scores(scorer, event, logits)}
        if scorer.classes:
            arrays["label"] = logits.argmax(axis=1)
        else:
            senders, receivers = (
                dataset.rows(f"edges/{end}", event)[logits > 0] for end in ("senders", "receivers")
            )
            arrays["track_id"] = connected_components(dataset.n_nodes[event], senders, receivers)
            tracks += int(arrays["track_id"].max(initial=NO_TRACK)) + 1
        path = folder / f"{dataset.names[event]}.npz"
        try:
            with replacing(path) as partial, partial.open("wb") as file:
                np.savez(file, **arrays)
        except OSError as error:
            raise InputError(f"{path}: cannot write: {error.strerror}") from None
    return tracks
