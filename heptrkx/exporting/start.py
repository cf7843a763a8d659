"""`heptrkx export`: write the model aside, hold it against the trained one, then keep it."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np

from heptrkx.data.conversion import convert
from heptrkx.data.sources import DataSource
from heptrkx.errors import InputError, TrainingError
from heptrkx.exporting.interface import arguments, note, probes
from heptrkx.inference.trained_run import Which, open_checkpoint, open_scorer, score_cut
from heptrkx.runs.folder import Record, RunFolder
from heptrkx.settings.loading import Overrides
from heptrkx.system.atomic import PARTIAL, write_text
from heptrkx.system.launch import detect

_TOLERANCE = 1e-3  # absolute and relative: far above rounding, far below any wrong sum


def export(
    run: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    format: Literal["onnx", "savedmodel"] = "onnx",
    data: DataSource | None = None,
    checkpoint: Which = "latest",
    overwrite: bool = False,
    overrides: Overrides = (),
) -> dict[str, Any]:
    """Write a run's edge model to `output`, for any number of nodes and edges, with a note.

    It is first checked against the trained model, on made-up graphs and on any `data`.
    """
    folder, path = RunFolder(run), Path(output).expanduser().absolute()
    record = folder.record()
    about = path.with_name(f"{path.name}.txt") if format == "onnx" else path / "README.txt"
    _check_request(folder, record, format)
    _check_target(path, format, overwrite)
    saved = open_checkpoint(folder, checkpoint)
    text = note(record, saved.step, score_cut(record.config, record, saved))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL, f".{path.name}.", path.parent) as scratch:
            draft, made_up = Path(scratch, "model"), Path(scratch, "probes.h5")
            convert(probes(record), made_up, workers=1)
            model: Callable[..., np.ndarray] | None = None
            differences = []
            for events in [made_up] if data is None else [made_up, data]:
                with open_scorer(run, events, saved, overrides, labelled=False) as scorer:
                    # Imported here: opening a scorer is what sets TensorFlow up.
                    from heptrkx.exporting.formats import WRITERS

                    model = model or WRITERS[format](record, saved.weights, text, draft)
                    for event, logits, *_ in scorer.scores():
                        graph = scorer.dataset.read(event, ())
                        found = model(**arguments(graph, record.inputs))
                        differences.append(_difference(found, logits, graph.name))
            if path.is_dir():
                path.rename(Path(scratch, "replaced"))
            draft.replace(path)
        write_text(about, text)
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror or error}") from None
    return {
        "path": str(path),
        "format": format,
        "note": str(about),
        "step": saved.step,
        "graphs_checked": len(differences),
        "largest_difference": max(differences),
    }


def _check_request(folder: RunFolder, record: Record, format: str) -> None:
    if format not in ("onnx", "savedmodel"):
        raise InputError(f"format is {format!r}, but should be 'onnx' or 'savedmodel'")
    if record.node_targets:
        raise InputError(f"{folder.path}: has model.task=node, and only edge models are exported")
    if not record.config.model.built_in:
        raise InputError(
            f"{folder.path}: has model.name={record.config.model.name}, and only built-in models "
            "are exported; its weights are plain arrays in checkpoints/"
        )
    if detect().size > 1:
        raise InputError("export is for one process; run it without a launcher")


def _check_target(path: Path, format: str, overwrite: bool) -> None:
    if not path.exists() or (format != "onnx" and path.is_dir() and not any(path.iterdir())):
        return
    if not (path.is_file() if format == "onnx" else (path / "saved_model.pb").exists()):
        raise InputError(f"{path}: exists, and is not an export in that format; choose another")
    if not overwrite:
        raise InputError(f"{path}: exists; give --overwrite to replace it")


def _difference(found: np.ndarray, logits: np.ndarray, name: str) -> float:
    largest = float(np.abs(found - logits).max(initial=0))
    if not np.allclose(found, logits, _TOLERANCE, _TOLERANCE):
        raise TrainingError(
            f"the export's logits are up to {largest:.3g} from the trained model's on {name}, "
            "so nothing was written"
        )
    return largest
