"""Whole runs, followed through their metrics.jsonl, so that one clock serves every trainer."""

import json
import math
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.checkouts import ROOT
from benchmarks.turns import environment


class Validated(NamedTuple):
    epoch: float
    step: float
    seconds: float  # from the end of the first step
    loss: float


class Followed(NamedTuple):
    starting: float  # seconds from the command to the end of the first step
    first_loss: float
    validations: list[Validated]

    def reaching(self, loss: float) -> Validated:
        never = Validated(math.inf, math.inf, math.inf, math.inf)
        return next((each for each in self.validations if each.loss <= loss), never)


def follow(
    command: Sequence[str],
    settings: Sequence[str],
    until: float = 0.0,
    package: Path = ROOT,
    variables: Mapping[str, str] | None = None,
) -> Followed:
    """Run to the end, or `until` a validation has that loss. `package` is the checkout to use."""
    began, first, validations = time.perf_counter(), None, []
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as said:
        flags = [f"--set={each}" for each in (*settings, f"output.dir={folder}")]
        given = environment() | dict(variables or {})
        with subprocess.Popen(
            [*command, *flags], stdout=said, stderr=said, cwd=package, env=given
        ) as process:
            for line in _lines(Path(folder, "metrics.jsonl"), process):
                first = first or (time.perf_counter(), line["loss"])
                if "valid" not in line:
                    continue
                seconds, loss = time.perf_counter() - first[0], line["valid"]["loss"]
                validations.append(Validated(line["epoch"], line["step"], seconds, loss))
                if loss <= until:
                    process.terminate()
                    break
            else:
                if process.wait():
                    said.seek(0)
                    raise SystemExit(f"{process.args!r} failed:\n{said.read()}")
    assert first
    return Followed(first[0] - began, first[1], validations)


def _lines(path: Path, process: subprocess.Popen) -> Iterator[dict[str, Any]]:
    while not path.exists() and process.poll() is None:
        time.sleep(0.02)
    with path.open("a+") as file:
        file.seek(0)
        unread, has_ended = "", False
        while not has_ended:
            time.sleep(0.02)
            has_ended = process.poll() is not None
            *lines, unread = (unread + file.read()).split("\n")
            yield from map(json.loads, lines)
