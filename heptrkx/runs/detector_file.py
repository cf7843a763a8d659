"""detector.json, in which a run keeps the calibration of its track fit."""

import json
from typing import NamedTuple

from heptrkx.errors import InputError, writing_to
from heptrkx.event.calibration import Calibration
from heptrkx.runs.folder import RunFolder
from heptrkx.system.atomic import write_text

FORMAT, VERSION = "heptrkx-detector", 1


class SavedDetector(NamedTuple):
    calibration: Calibration
    given_field: float | str | None  # the tracks.field that it was fitted with


def save_detector(folder: RunFolder, detector: SavedDetector) -> None:
    saved = {"format": FORMAT, "version": VERSION, "given_field": detector.given_field}
    with writing_to(folder.name):
        write_text(folder.detector, json.dumps(saved | detector.calibration.to_json()) + "\n")


def read_detector(folder: RunFolder) -> SavedDetector | None:
    """Return None for a run that was trained on graphs, or by a release without the fit."""
    if not (file := folder.detector).exists():
        return None
    try:
        saved = json.loads(file.read_text(encoding="utf-8"))
        if saved["version"] > VERSION:
            raise InputError(f"{file}: is newer than this heptrkx reads; upgrade heptrkx")
        return SavedDetector(Calibration.from_json(saved), saved["given_field"])
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{file}: is damaged ({type(error).__name__}: {error}). Remove it, and run the "
            "training command again to fit it anew."
        ) from None
