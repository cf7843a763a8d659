"""The models that come with the package. Each is a run folder."""

import os
from pathlib import Path

from heptrkx.errors import InputError

PREFIX = "pretrained:"
FOLDER = Path(__file__).parent.parent / "pretrained"


def pretrained_folder(model: object) -> Path | None:
    """That of `pretrained:NAME`, or None for anything else."""
    text = os.fspath(model) if isinstance(model, str | os.PathLike) else ""
    if not text.lower().startswith(PREFIX):
        return None
    known = sorted(path.parent.name for path in FOLDER.glob("*/run.json"))
    if (name := text[len(PREFIX) :].strip().lower()) not in known:
        listed = ", ".join(PREFIX + each for each in known)
        raise InputError(f"{text}: there is no such model; the package has {listed}")
    return FOLDER / name
