"""The truth of a table of hits: on its own rows, or in a table of particles beside it."""

import logging
import re
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from heptrkx.data.hits.raw_event import OF_PARTICLES, RawEvent, Table, with_truth
from heptrkx.data.hits.table_columns import EVENT_NAMES, wanted_columns
from heptrkx.data.tables.columns import Wanted, tidy_name
from heptrkx.data.tables.events import EventLookup, events_of
from heptrkx.data.tables.opening import chosen_tree, is_root, is_text, open_table
from heptrkx.errors import InputError, about
from heptrkx.event.graph import NOISE
from heptrkx.event.truth import BY
from heptrkx.settings.data import DataSettings

log = logging.getLogger(__name__)

_CROWD, _TIMES_THE_USUAL = 100, 10  # no particle leaves more hits than both of these
_KINDS: dict[str, type] = {"event_id": int, "particle_id": int} | dict.fromkeys(OF_PARTICLES, float)


def particle_trees(path: Path, named: str | None) -> tuple[str, str | None]:
    """Return a ROOT file's tree of hits, and the tree `particles` in its folder if it has one."""
    from heptrkx.data.tables.root_file import trees_in

    trees = trees_in(path)
    of_particles = {
        x.rpartition("/")[0]: x for x in trees if x.lower().split("/")[-1] == "particles"
    }
    others = [x for x in trees if named or x not in of_particles.values()]
    hits = chosen_tree(others or trees, named)
    particles = of_particles.get(hits.rpartition("/")[0])
    return hits, None if particles == hits else particles


class ParticleTable(ExitStack):
    """`data.columns` names its columns too, where it has one of that name."""

    def __init__(self, path: Path, tree: str | None, settings: DataSettings) -> None:
        super().__init__()
        self._label = f"its particles in {path}"
        given = wanted_columns(settings).given
        aliases = {"event_id": EVENT_NAMES, "q": ("charge",)}
        wanted = Wanted(_KINDS, ["particle_id"], aliases=aliases, with_gaps=OF_PARTICLES)
        own = [key for key in _KINDS if isinstance(given.get(key), str)]
        renamed = wanted._replace(given=given).only(own)
        with about(self._label):
            if is_root(path) and not tree:
                tree = particle_trees(path, None)[1]
            sought = wanted.names(["particle_id"]) | renamed.names(own)
            table = open_table(path, sought, tree)
            named = renamed.present(table.names)
            wanted = wanted._replace(given={key: given[key] for key in named})
            # A column that the user has named on the hits' rows wins over one found by its name.
            wanted = wanted.only(_KINDS.keys() - (given.keys() - named & {*OF_PARTICLES}))
            users = {BY + re.sub(r"\W", "_", name): name for name in settings.particle_columns}
            self._users = {key: _alias_of(name, wanted) for key, name in users.items()}
            unread = {key: users[key] for key, alias in self._users.items() if not alias}
            wanted = wanted._replace(
                kinds={**wanted.kinds, **dict.fromkeys(unread, float)},
                given={**wanted.given, **unread},
                required=[*wanted.required, *filter(None, self._users.values())],
                with_gaps=[*wanted.with_gaps, *unread],
            )
            self.keys = named & {*OF_PARTICLES}  # which the table of hits then need not have
            events = events_of(table, wanted, may_read_twice=not is_text(path))
            self._events = self.enter_context(EventLookup(events))

    def of(self, event_id: int | None, with_hits: np.ndarray) -> Table:
        """The particles of an event. A table without event ids may list those of other events."""
        with about(self._label):
            if (listed := self._events.find(event_id)) is None:
                if event_id is None:
                    raise InputError("are of several events, and the hits have no event_id")
                if (with_hits > 0).any():
                    raise InputError(f"have no event {event_id}, which the hits have")
                return {"particle_id": np.zeros(0, int)}
        listed = {**listed, **{key: listed[alias] for key, alias in self._users.items() if alias}}
        if event_id is None or not self._events.serves_every_event:
            return listed
        rows = np.isin(listed["particle_id"], with_hits)
        return {key: values[rows] for key, values in listed.items()}


def _alias_of(name: str, wanted: Wanted) -> str | None:
    """Return the key under which a column is read in any case, if there is one."""
    return next((key for key in wanted.kinds if tidy_name(name) in wanted.names([key])), None)


def with_table_truth(
    event: RawEvent,
    columns: Table,
    row_hits: np.ndarray,
    listed: Table | None,
    settings: DataSettings,
) -> RawEvent:
    ids = _with_noise(columns["particle_id"], listed, settings.noise_id)
    if listed is not None and settings.noise_id is not None:
        listed = {key: x[listed["particle_id"] != settings.noise_id] for key, x in listed.items()}
    at_hits = {key: columns[key] for key in OF_PARTICLES if key in columns}
    if "q" in at_hits and (np.nan_to_num(at_hits["q"][ids != NOISE]) % 1).any():
        log.info("q is not a whole number, so it is not read as the particles' charge")
        del at_hits["q"]
    weight = np.nan_to_num(columns["weight"]) if "weight" in columns else None
    return with_truth(event, ids, settings.units, listed, at_hits or None, weight, row_hits)


def _with_noise(ids: np.ndarray, listed: Table | None, noise_id: int | None) -> np.ndarray:
    """Unless the user says otherwise noise is 0, or what a table of particles has no place for."""
    if noise_id is not None:
        return np.where(ids == noise_id, NOISE, ids)
    if listed is None and (ids == NOISE).any():
        raise InputError(
            "has particle_id -1, but in a plain table noise is 0 unless you say otherwise. "
            "If -1 is noise: --set data.noise_id=-1"
        )
    is_listed = np.isin(ids, [] if listed is None else listed["particle_id"])
    ids = np.where((ids <= 0 if listed else ids == 0) & ~is_listed, NOISE, ids)
    particles, counts = np.unique(ids[ids != NOISE], return_counts=True)
    if len(counts) and counts.max() > max(_CROWD, _TIMES_THE_USUAL * np.median(counts)):
        crowd = particles[counts.argmax()]
        if crowd <= 0 or not is_listed[ids == crowd].any():
            raise InputError(
                f"particle {crowd} has {counts.max():,} hits, where most have about "
                f"{np.median(counts):.0f}. Say which id is noise: --set data.noise_id={crowd}"
            )
    return ids
