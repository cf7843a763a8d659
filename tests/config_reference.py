"""Writes docs/config.md from the settings: `python -m tests.config_reference`."""

import json
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

from heptrkx.settings.loading import settings
from tests.support import ROOT

PAGE = ROOT / "docs/config.md"
INTRODUCTION = """# Settings

A config is a YAML file with these sections, and `--set section.key=value` overrides it. An unknown
key is an error that suggests the nearest one. Relative paths start from the working directory.
[models.md](models.md) gives each model's own defaults.

## The keys that most people need

`heptrkx train --set data.train=HITS` needs nothing more. After that:

| Key | Set it to |
|---|---|
"""
MOST_NEEDED = {
    "data.train": "Your labelled hits or graphs: files, folders or globs",
    "data.valid": "Events to validate on, in place of a tenth of those",
    "data.columns": "Your table's column names, where they are not ours",
    "data.noise_id": "The particle id of noise, where it is not 0",
    "data.units.length": "`cm` or `m`, where positions are not in mm",
    "output.dir": "The run folder. The same command resumes it.",
    "build.pt_target": "The lowest pT in GeV to aim at. A higher one is faster.",
    "train.epochs": "How long to train",
    "train.init_from": "A run folder, or a pretrained model, to fine-tune",
    "train.time_limit": "A little under your batch job's, so that it stops cleanly",
    "tracks.score_cut": "A higher score for fewer fakes, a lower one for more tracks, or `fit`",
    "runtime.memory_budget": "The memory that a process may use, as `4GB`",
}


def choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in choices(inner)]


def reference():
    lines = [INTRODUCTION.rstrip()]
    assert MOST_NEEDED.keys() <= settings().keys()
    lines += [f"| `{key}` | {advice} |" for key, advice in MOST_NEEDED.items()]
    for key, field in settings().items():
        if "." not in key:
            lines += ["", f"## {key}", "", "| Key | Default | Meaning |", "|---|---|---|"]
            continue
        value = field.get_default(call_default_factory=True)
        default = "" if isinstance(value, BaseModel) else f"`{json.dumps(value).strip(chr(34))}`"
        others = ", ".join(f"`{c}`" for c in choices(field.annotation) if c != value)
        lines.append(
            f"| `{key}` | {default} | {field.description}{f' Or: {others}.' * bool(others)} |"
        )
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference())
