"""metrics.jsonl and TensorBoard events."""

import json
import os
import socket
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from heptrkx.runs.folder import RunFolder

Event, Summary = tf.compat.v1.Event, tf.compat.v1.Summary


class MetricsLog:
    """Appends after step `resumed`. Lines of later steps, which will be run again, are cut off."""

    def __init__(self, folder: RunFolder, resumed: int, validated: bool) -> None:
        _cut_after(folder.metrics, resumed, validated)
        self._lines = folder.metrics.open("ab", buffering=0)
        events = folder.path / "tensorboard"
        events.mkdir(exist_ok=True)
        name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{os.getpid()}"
        self._events = tf.io.TFRecordWriter(str(events / name))
        self._event(0, file_version="brain.Event:2")
        # TensorBoard forgets what earlier jobs logged from this step on.
        self._event(resumed + 1, session_log={"status": "START"})

    def write(self, step: int, values: Mapping[str, Any]) -> None:
        line = (json.dumps({"step": step, **values}) + "\n").encode()
        while line:
            line = line[self._lines.write(line) :]
        scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in _scalars(values)]
        self._event(step, summary=Summary(value=scalars))

    def flush(self) -> None:
        """Put the lines on disk: a checkpoint must never be ahead of them."""
        os.fsync(self._lines.fileno())
        self._events.flush()

    def close(self) -> None:
        self._lines.close()
        self._events.close()

    def _event(self, step: int, **content: Any) -> None:
        self._events.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())


def _scalars(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _scalars(value, f"{prefix}{name}/")
        elif isinstance(value, float):
            yield prefix + name, value


def _cut_after(path: Path, step: int, validated: bool) -> None:
    if not path.exists():
        return
    with path.open("r+b") as file:
        length = 0
        for line in file:
            try:
                entry = json.loads(line)
                if not line.endswith(b"\n") or (entry["step"], "valid" in entry) > (
                    step,
                    validated,
                ):
                    break
            except (ValueError, KeyError, TypeError):
                break  # a crash tore it
            length += len(line)
        file.truncate(length)
