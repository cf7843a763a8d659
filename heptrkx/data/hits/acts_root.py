"""The ROOT files of ACTS's examples: measurements.root, or the simulated hits of hits.root, with
the particles*.root beside them. Their branches are those of ACTS's Root*Writer classes."""

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.data.hits.acts_ids import geometry_id_of, packed_barcodes
from heptrkx.data.hits.acts_sensors import detectors_beside, positions_of
from heptrkx.data.hits.plain_table import event_name, hits_of
from heptrkx.data.hits.raw_event import RawEvent, Table, check_unique, with_truth
from heptrkx.data.ingest import Input
from heptrkx.data.tables.columns import Columns, Wanted
from heptrkx.data.tables.events import Event, EventLookup, events_of
from heptrkx.data.tables.opening import is_root
from heptrkx.data.tables.root_file import RootTree, trees_in
from heptrkx.errors import InputError, about
from heptrkx.event.graph import NOISE
from heptrkx.settings.data import DataSettings

NAME = "ACTS ROOT"
_PARTS = ("vertex_primary", "vertex_secondary", "particle", "generation", "sub_particle")
_PARTICLE_FILES = ("particles_simulation", "particles_simulated", "particles_initial", "particles")
# By tree, the branch of each of our columns. A tree is ACTS's if it has the first four.
_BRANCHES = {
    "measurements": {
        **{"event_id": "event_nr", "volume_id": "volume_id", "layer_id": "layer_id"},
        **{"module_id": "surface_id", "extra": "extra_id"},
        **{axis: f"rec_g{axis}" for axis in "xyz"},
        **{f"local{at}": f"rec_loc{at}" for at in (0, 1)},
    },
    "hits": {
        **{"event_id": "event_id", "x": "tx", "y": "ty", "z": "tz"},
        **{"volume_id": "volume_id", "layer_id": "layer_id", "module_id": "sensitive_id"},
        **{axis: f"t{axis}" for axis in ("px", "py", "pz")},
    },
}
_CELLS = ("channel_loc0", "channel_loc1", "channel_value")
_CLUSTER = ("width", "length", "charge")
_UNPLACEABLE = (
    "has measurements without rec_gx, rec_gy and rec_gz, so it needs rec_loc0 and "
    "rec_loc1, and the detectors.csv of ACTS's CsvTrackingGeometryWriter beside it. "
    "For the true positions, name hits.root."
)


def find(chosen: Sequence[Path], settings: DataSettings) -> list[Input]:
    """Measurements win over simulated hits. With data.columns, either is a plain table."""
    for tree in () if settings.columns else _BRANCHES:
        named = [path for path in chosen if is_root(path) and tree in path.name.lower()]
        if found := [path for path in named if settings.tree in (None, tree) and _has(path, tree)]:
            return [Input(x, [x, *_beside(x, tree)], alone=len(found) == 1) for x in found]
    return []


def read(source: Input, settings: DataSettings) -> Iterator[RawEvent]:
    detectors = next((path for path in source.files if not is_root(path)), None)
    with about(source.path), ExitStack() as stack:
        name = next(x for x in _BRANCHES if x in source.path.name.lower() and _has(source.path, x))
        tree, particles = _Hits(source, name, settings.cells), None
        for path in filter(is_root, source.files[1:] if source.with_truth else ()):
            particles = stack.enter_context(EventLookup(_particles_in(path)))
        events = events_of(tree, Wanted(dict.fromkeys(tree.names, float), ()), may_read_twice=True)
        for event_id, columns in stack.enter_context(closing(events)):
            with about(f"event {event_id}"):
                if name == "measurements":
                    on_sensors = columns | {"geometry_id": geometry_id_of(columns)}
                    columns = columns | positions_of(on_sensors, "xyz", detectors, _UNPLACEABLE)
                event, own, _ = hits_of(event_name(source, event_id), columns, settings)
                check_unique("hit_id", own["hit_id"])
                if _CLUSTER[0] in own and own["charge"].any():
                    clusters = np.stack([own[key] for key in _CLUSTER], axis=1, dtype=np.float32)
                    event = event.with_clusters(clusters)
                if own.keys() & {"particle_id", _PARTS[0]}:
                    listed = particles.find(event_id) if particles else None
                    event = _with_truth(event, own, listed, settings)
            yield event


def _has(path: Path, tree: str) -> bool:
    with about(path):
        telling = {*list(_BRANCHES[tree].values())[:4]}
        return tree in trees_in(path) and telling <= {*RootTree(path, tree).names}


def _beside(path: Path, tree: str) -> list[Path]:
    named = (path.with_name(path.name.replace(tree, kind)) for kind in _PARTICLE_FILES)
    particles = [each for each in named if each != path and each.exists()][:1]
    return [*particles, *(detectors_beside(path) if tree == "measurements" else ())]


class _Hits:
    """A tree with an entry for each hit, as a table of numbers under our names."""

    lists: Collection[str] = ()

    def __init__(self, source: Input, name: str, with_cells: bool) -> None:
        self._tree = RootTree(source.path, name)
        held = {*self._tree.names}
        self._plain = {key: branch for key, branch in _BRANCHES[name].items() if branch in held}
        self._cells = _CELLS if with_cells and held >= {*_CELLS} else ()
        # A particle's id has been one number, a vector of its five parts, and five branches.
        ways = [[f"{stem}_{part}" for part in _PARTS] for stem in ("barcode", "particles")]
        ways += [["barcode"], ["particle_id"], ["particles"]]
        self._ids = next((way for way in ways if source.with_truth and held >= {*way}), [])
        self.names = [*self._plain, *_CLUSTER, "particle_id"]

    def chunks(self, wanted: Wanted) -> Iterator[Columns]:
        if wanted.kinds.keys() == {"event_id"}:
            for piece in self._tree.pieces([self._plain["event_id"]]):
                yield {"event_id": np.asarray(piece[self._plain["event_id"]], int)}
            return
        for piece in self._tree.pieces([*self._plain.values(), *self._cells, *self._ids]):
            columns = {
                key: np.asarray(piece[branch], int if key.endswith(("_id", "extra")) else float)
                for key, branch in self._plain.items()
            }
            yield columns | self._clusters(piece) | self._particle_ids(piece)

    def _clusters(self, piece: dict[str, Any]) -> Columns:
        import awkward

        if not self._cells:
            return {}
        *channels, values = (piece[name] for name in _CELLS)
        spans = [awkward.fill_none(awkward.ptp(each, axis=1) + 1, 0) for each in channels]
        found = [*spans, awkward.sum(values, axis=1)]
        return {key: np.asarray(each, float) for key, each in zip(_CLUSTER, found, strict=True)}

    def _particle_ids(self, piece: dict[str, Any]) -> Columns:
        """A measurement that several particles made gets the first, and one that none made 0."""
        import awkward

        def first(lists: Any, at: int = 0) -> Any:
            return awkward.pad_none(lists, at + 1, axis=1)[:, at]

        found = [piece[name] for name in self._ids]
        if self._ids and self._ids[0].startswith("particles"):
            found = [first(each) for each in found]
        if len(found) == 1 and found[0].ndim > 1:
            found = [
                first(awkward.fill_none(found[0], [], axis=0), at) for at in range(len(_PARTS))
            ]
        arrays = [awkward.to_numpy(each, allow_missing=True) for each in found]
        keys = _PARTS if len(arrays) > 1 else ["particle_id"]
        return {
            key: np.ma.filled(each, 0).astype(np.int64)
            for key, each in zip(keys, arrays, strict=False)
        }


def _particles_in(path: Path) -> Generator[Event]:
    kinds: dict[str, type] = dict.fromkeys(("event_id", "particle_id", *_PARTS), int)
    kinds |= dict.fromkeys(("px", "py", "pz", "vx", "vy", "vz", "q"), float)
    with about(f"its particles in {path}"):
        wanted = Wanted(kinds, ("event_id", "px", "py", "pz"))
        yield from events_of(RootTree(path, "particles"), wanted, may_read_twice=True)


def _with_truth(
    event: RawEvent, columns: Table, listed: Table | None, settings: DataSettings
) -> RawEvent:
    tables = [columns] if listed is None else [columns, listed]
    if all("particle_id" in table for table in tables):
        ids = [table["particle_id"] for table in tables]
    elif all(table.keys() >= {*_PARTS} for table in tables):
        ids = packed_barcodes([[table[part] for part in _PARTS] for table in tables])
    else:
        raise InputError("its particles' ids are written as by another version of ACTS")
    listed = listed and {**listed, "particle_id": ids[1]}
    at_hits = {axis: columns[axis] for axis in ("px", "py", "pz") if axis in columns}
    particle_id = np.where(ids[0] == (settings.noise_id or 0), NOISE, ids[0])
    return with_truth(event, particle_id, settings.units, listed, at_hits or None)
