"""One line of what `heptrkx doctor` finds."""

from typing import NamedTuple


class Check(NamedTuple):
    status: str  # ok, missing (optional, and not there) or broken
    detail: str
    remedy: str | None = None
