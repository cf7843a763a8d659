"""The columns of a table of hits, and the names that they go by."""

from collections.abc import Sequence

from heptrkx.data.hits.raw_event import OF_PARTICLES
from heptrkx.data.tables.columns import Wanted, tidy_name
from heptrkx.errors import InputError
from heptrkx.settings.data import ColumnSettings, DataSettings

EVENT_NAMES = (
    *("event", "evt", "eventid", "evtid", "evt_id", "event_nr", "event_no", "event_num"),
    *("event_number", "eventnumber", "ievent", "ievt"),
)
POSITIONS = ("x", "y", "r", "phi", "z")
TRUTH = ("particle_id", "weight", *OF_PARTICLES)
RUN = "run"  # read only to see that no two runs share an event id
ALIASES = {
    "event_id": EVENT_NAMES,
    "module_id": ("surface_id",),
    RUN: ("run_id", "run_nr", "run_number", "runnumber"),
    **{axis: (f"t{axis}",) for axis in ("px", "py", "pz")},
}
_KINDS: dict[str, type] = {
    key: int if key.endswith("_id") else float for key in ColumnSettings.model_fields
}
_REMEDY = (
    "A table needs x, y and z, or r, phi and z. Give their names or positions from 0, and those of "
    "any event_id, hit_id, volume_id, layer_id, module_id and particle_id: "
    "--set 'data.columns={event_id: 0, x: 1, y: 2, z: 3}'"
)


def wanted_columns(settings: DataSettings) -> Wanted:
    """Every column that a table of hits may have."""
    given = settings.columns.model_dump(exclude_none=True) if settings.columns else {}
    usual = ("event_id", "layer_id", "particle_id")
    with_gaps = [key for key, kind in _KINDS.items() if kind is float]
    features = dict(zip(feature_keys(settings), settings.hit_features, strict=True))
    kinds = _KINDS | dict.fromkeys(features, float)
    return Wanted(kinds, (), given | features, _REMEDY, usual, ALIASES, with_gaps, POSITIONS)


def feature_keys(settings: DataSettings) -> list[str]:
    """No feature may be the truth, or the model would be given what it is to find."""
    truth = _truth_names(settings)
    if leaked := [name for name in settings.hit_features if tidy_name(name) in truth]:
        raise InputError(f"data.hit_features names {leaked[0]}, which is truth and not measured")
    return [f"data.hit_features[{at}]" for at in range(len(settings.hit_features))]


def _truth_names(settings: DataSettings) -> set[str]:
    """The names of the columns that say which particle a hit is of, or how that moves."""
    given = settings.columns.model_dump(exclude_none=True) if settings.columns else {}
    keys = {*TRUTH} - {"q", "weight"}  # which may as well name a cluster's charge
    return Wanted(_KINDS, (), given, aliases=ALIASES).names(keys)


def header_names(settings: DataSettings) -> set[str]:
    """The names that tell the header of a CSV table."""
    wanted = wanted_columns(settings)
    by_position = isinstance(wanted.given.get("z"), int)
    return wanted.names({*wanted.given, *(() if by_position else POSITIONS)})


def columns_among(names: Sequence[str], settings: DataSettings, with_truth: bool) -> Wanted:
    """The columns to read from a table that has these names."""
    wanted = wanted_columns(settings)
    present, given = wanted.present(names), wanted.given.keys()
    is_polar = bool(given & {"r", "phi"}) or ({"r", "phi"} <= present and not present >= {*"xy"})
    required, unused = (("r", "phi"), ("x", "y")) if is_polar else (("x", "y"), ("r", "phi"))
    keys = {*wanted.kinds} - {*unused}
    if not (with_truth and "particle_id" in {*present, *given}):
        keys -= {*TRUTH} - (given if with_truth else set())
    if not present >= {"px", "py", "pz"}:  # px and py alone may well be a pixel's column and row
        keys -= {"px", "py"} - given
    usual = [key for key in wanted.usual if with_truth or key != "particle_id"]
    chosen = wanted.only(keys)._replace(required=(*required, "z"), usual=usual)
    chosen = chosen._replace(ignored=[x for key in wanted.kinds for x in wanted.sources(key)])
    return chosen._replace(kinds={**chosen.kinds, RUN: float}) if "event_id" in present else chosen


def has_positions(names: Sequence[str], settings: DataSettings) -> bool:
    present = wanted_columns(settings).present(names)
    return present >= {"x", "y", "z"} or present >= {"r", "phi", "z"}
