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
"""


def choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in choices(inner)]


def reference():
    lines = [INTRODUCTION.rstrip()]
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
