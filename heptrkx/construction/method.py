"""What every `build.method` is, once it has been fitted."""

from collections.abc import Iterator
from typing import Any, Protocol

from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.ingest import Report
from heptrkx.graph import EventGraph
from heptrkx.settings.sections import BuildSettings


class Construction(Protocol):
    @property
    def settings(self) -> BuildSettings: ...

    @property
    def reads_cells(self) -> bool: ...

    def identity(self) -> Any:
        """All that its graphs depend on beside the hits, as JSON can hold it."""

    def graphs(self, event: RawEvent, report: Report) -> Iterator[EventGraph]:
        """The event's graph or sectors, labelled if it has truth. The report is for `notes`,
        and its `messages` are for the user."""

    def notes(self, reports: list[Report]) -> Report:
        """For a store: the `build` settings that repeat it, and `construction`'s figures."""
