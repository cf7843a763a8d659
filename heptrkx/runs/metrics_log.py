"""metrics.jsonl: a line for each step, and one for each validation.

times.jsonl has a line for each step too. It is apart because it differs from run to run.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any


class MetricsLog:
    """Appends after step `resumed`. Lines of later steps, which will be run again, are cut off,
    and so is that step's validation unless it is `validated`."""

    def __init__(self, path: Path, resumed: int, validated: bool) -> None:
        self._file = path.open("a+b", buffering=0)
        self.last: dict[str, Any] = {}  # of the lines that are kept
        length = 0
        for line, entry in _whole_lines(path):
            if (entry["step"], "valid" in entry) > (resumed, validated):
                break
            length, self.last = length + len(line), entry
        self._file.truncate(length)

    def write(self, step: int, values: Mapping[str, Any]) -> None:
        line = (json.dumps({"step": step, **values}) + "\n").encode()
        while line:
            line = line[self._file.write(line) :]

    def flush(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def read_metrics(path: Path) -> Iterator[dict[str, Any]]:
    return (entry for _, entry in _whole_lines(path))


def scalars(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """A line's figures, under names such as `valid/tracks/efficiency`."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from scalars(value, f"{prefix}{name}/")
        elif isinstance(value, float):
            yield prefix + name, value


def figures_of(metrics: Mapping[str, Any], names: Sequence[str]) -> str:
    """For the log."""
    shown = ("undefined" if metrics[name] is None else f"{metrics[name]:.5f}" for name in names)
    return ", ".join(map("{} {}".format, names, shown))


def _whole_lines(path: Path) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Up to any that a crash tore or a running job is writing."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError), path.open("rb") as file:
        for line in file:
            entry = json.loads(line)
            if not (line.endswith(b"\n") and isinstance(entry["step"], int)):
                return
            yield line, entry
