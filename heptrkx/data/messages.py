"""What readers have to say of files: held back, and then said once for all of them."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

log = logging.getLogger(__name__)

Message = tuple[int, str]  # a level of logging, and the text

_READERS = ("data.formats", "data.hits", "data.tables", "large_graphs.ogb")
_LISTED = 2  # most skipped files that get a warning each


@contextmanager
def held_messages() -> Iterator[list[Message]]:
    held: list[Message] = []

    class Holder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            held.append((record.levelno, record.getMessage()))

    holder = Holder()
    levels = {x: x.level for x in (logging.getLogger(f"heptrkx.{name}") for name in _READERS)}
    for logger in levels:
        logger.addHandler(holder)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    try:
        yield held
    finally:
        for logger, level in levels.items():
            logger.removeHandler(holder)
            logger.setLevel(level)
            logger.propagate = True


def counted(by_file: Sequence[Sequence[Sequence[Any]]]) -> list[Message]:
    """Each message once, with the number of files that it is about."""
    counts = Counter(message for own in by_file for message in dict.fromkeys(map(tuple, own)))
    return [
        (level, text if len(by_file) == 1 else f"{count} of {len(by_file)} files: {text}")
        for (level, text), count in counts.items()
    ]


def tell(notes: Mapping[str, Any]) -> None:
    """Log the `messages` and the `skipped` files of a store's notes."""
    for level, message in notes.get("messages", []):
        log.log(level, "%s", message)
    skipped = notes.get("skipped", [])
    if len(skipped) > _LISTED:
        log.warning(
            "skipped %d files, which `heptrkx inspect --skip-bad` lists; the first is %s",
            *(len(skipped), skipped[0]),
        )
        return
    for problem in skipped:
        log.warning("skipped %s", problem)
