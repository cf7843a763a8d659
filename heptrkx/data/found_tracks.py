"""Reading tracks that any program has found, from a table of event_id, hit_id and track_id."""

import logging
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from heptrkx.data.hits.table_columns import EVENT_NAMES
from heptrkx.data.indexing import rows_of
from heptrkx.data.tables.columns import Wanted
from heptrkx.data.tables.events import Event, EventLookup, events_of
from heptrkx.data.tables.opening import is_text, open_table
from heptrkx.errors import InputError, about
from heptrkx.event.hits import Hits
from heptrkx.event.tracks import Tracks
from heptrkx.system.text import some_of

log = logging.getLogger(__name__)

_WANTED = Wanted(
    dict.fromkeys(("event_id", "hit_id", "track_id"), int),
    ("hit_id", "track_id"),
    remedy="It needs a row for each hit of a track, with its event_id, hit_id and track_id.",
    aliases={"event_id": EVENT_NAMES},
)


class FoundTracks(ExitStack):
    """A track_id of 0 or less is no track. Tracks may share hits, and keep their ids."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path, self._listed = path, set[int | None]()
        self._used, self._without_rows = set[int](), list[str]()
        if not path.is_file():
            raise InputError(f"{path}: no such file")
        self._rows = self._events()
        self._lookup = self.enter_context(EventLookup(self._rows))

    def of(self, event_id: int, hits: Hits) -> Tracks:
        self._used.add(event_id)
        with about(self._path):
            if (table := self._lookup.find(event_id)) is None:
                self._without_rows.append(hits.name)
                return Tracks(len(hits), columns={"track_id": np.zeros(0, int)})
            if None in self._listed and len(self._used) > 1:
                raise InputError("has no column event_id, but the hits are of several events")
            pairs = np.unique(np.stack([table["track_id"], table["hit_id"]]), axis=1)
            track_id, hit_id = pairs[:, pairs[0] > 0]
            if ((rows := rows_of(hit_id, hits.hit_id)) < 0).any():
                raise InputError(
                    f"track {track_id[rows < 0][0]} has hit_id {hit_id[rows < 0][0]}, but "
                    f"{hits.name} has no such hit with a position"
                )
        ids, starts = np.unique(track_id, return_index=True)
        return Tracks(len(hits), rows, np.append(starts, len(rows)), {"track_id": ids})

    def finish(self, data: str) -> None:
        """Refuse a table that shares no event with the data, and name those that only one has."""
        with about(self._path):
            for _ in self._rows:
                pass
        unused = [str(each) for each in sorted(self._listed - {None} - self._used)]  # type: ignore[type-var]
        if len(self._without_rows) == len(self._used):
            raise InputError(
                f"{self._path}: has the event_id {some_of(unused) or 'of nothing'}, but {data} has "
                f"{some_of([*map(str, sorted(self._used))]) or 'no events'}"
            )
        if unused:
            log.warning(
                "%s: its events %s are not in %s, so are not fitted",
                self._path,
                some_of(unused),
                data,
            )
        if self._without_rows:
            log.warning("%s: has no rows for %s", self._path, some_of(self._without_rows))

    def _events(self) -> Generator[Event]:
        table = open_table(self._path, _WANTED.names(_WANTED.kinds))
        for event_id, columns in events_of(table, _WANTED, not is_text(self._path)):
            self._listed.add(event_id)
            yield event_id, columns
