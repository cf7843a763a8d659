"""Progress bars on stderr, shown on rank 0 where the package's log is."""

import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from heptrkx.system.launch import detect


class _Lines:
    """A launcher's pipe or a job's log file, where each redraw is a line of its own."""

    def write(self, text: str) -> None:
        if text.strip():
            with suppress(OSError):  # a launcher that has gone must not cost the last checkpoint
                print(text.strip(), file=sys.stderr, flush=True)

    def flush(self) -> None:
        """Each line is flushed as it is written."""


def progress(items: Iterable[Any] | None, label: str, unit: str, **options: Any) -> Any:
    """A tqdm bar. Without a terminal it redraws seldom, to keep job logs short."""
    terminal = sys.stderr.isatty()
    return tqdm(
        items,
        desc=label,
        unit=unit,
        file=sys.stderr if terminal else _Lines(),
        disable=detect().rank > 0 or not logging.getLogger(__name__).isEnabledFor(logging.INFO),
        mininterval=0.2 if terminal else 10,
        delay=0.5 if terminal else 3,
        dynamic_ncols=terminal,
        smoothing=0.1,
        **options,
    )
