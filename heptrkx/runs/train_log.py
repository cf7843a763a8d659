"""train.log: what every job of a run has said, however little of that was shown."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from heptrkx.errors import InputError, TrainingError
from heptrkx.system import progress
from heptrkx.system.repeats import SaidOnce

_PACKAGE = "heptrkx"
_MOST_EARLY_LINES = 1000


class TrainLog(logging.Handler):
    """Stands in for the package's handlers, and hands on what those would have been given."""

    def __init__(self, logger: logging.Logger) -> None:
        super().__init__()
        self.addFilter(SaidOnce())
        self._shown = logging.Logger(_PACKAGE, logger.getEffectiveLevel())
        self._shown.handlers, self._shown.propagate = logger.handlers, logger.propagate
        self._shown.parent = logger.parent
        self._path: Path | None = None
        self._unwritten: list[str] = []

    def keep_in(self, folder: Path) -> None:
        """On rank 0, once the folder is known to be this job's. What was said before goes first."""
        self._path = self._path or folder / "train.log"
        self.write("")

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= self._shown.level:
            self._shown.handle(record)
        if record.levelno >= logging.INFO:
            self.write(
                ("warning: " if record.levelno == logging.WARNING else "") + self.format(record)
            )

    def write(self, text: str) -> None:
        if text and len(self._unwritten) < _MOST_EARLY_LINES:
            self._unwritten.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {text}\n")
        if self._path:
            # A disk that is full is reported by the next checkpoint.
            with suppress(OSError), self._path.open("a", errors="backslashreplace") as file:
                file.writelines(self._unwritten)
            self._unwritten.clear()


@contextmanager
def train_log() -> Iterator[TrainLog]:
    logger, of_bars = logging.getLogger(_PACKAGE), logging.getLogger(progress.__name__)
    handler, shown = TrainLog(logger), logger.getEffectiveLevel()
    before, bars_level = (logger.handlers, logger.propagate, logger.level), of_bars.level
    of_bars.setLevel(of_bars.getEffectiveLevel())
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(min(shown, logging.INFO))
    try:
        yield handler
    except (InputError, TrainingError) as error:
        handler.write(f"error: {error}")
        raise
    finally:
        logger.handlers, logger.propagate = before[:2]
        logger.setLevel(before[2])
        of_bars.setLevel(bars_level)
