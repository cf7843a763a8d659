"""Keeping a log from saying the same thing twice, as the stages or runs of one command would."""

import logging


class SaidOnce(logging.Filter):
    """A warning passes every time, and after a record with `afresh` all may be said again."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if getattr(record, "afresh", False):
            self._said.clear()
        if record.levelno != logging.INFO:
            return True
        is_new = (message := record.getMessage()) not in self._said
        self._said.add(message)
        return is_new
