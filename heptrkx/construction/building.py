"""Raw events into a store, with the construction's figures."""

import functools
import itertools
import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.construction import layer_pairs
from heptrkx.construction.builder import PT_BINS, build
from heptrkx.construction.layer_pairs import Joining
from heptrkx.data.hits import trackml
from heptrkx.data.hits.detector import bending_radius, trackml_scale
from heptrkx.data.hits.inspection import units_problem
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.hits.reading import RawData, require_raw
from heptrkx.data.ingest import Input, Report, ingest
from heptrkx.data.inspection import report_written
from heptrkx.data.messages import held_messages
from heptrkx.data.store.writer import check_output
from heptrkx.errors import InputError
from heptrkx.graph import EventGraph
from heptrkx.settings.data import READING, DataSettings
from heptrkx.settings.sections import BuildSettings
from heptrkx.settings.values import DataSource
from heptrkx.system.team import launched_team

log = logging.getLogger(__name__)

_LOW_EFFICIENCY = 0.9
_LEARN = "see build.detector and build.layer_pairs, or: --set build.layer_pairs=learn"


def build_graphs(
    data: DataSource,
    path: Path,
    settings: BuildSettings,
    reading: DataSettings,
    workers: int | None,
    overwrite: bool,
) -> dict[str, Any]:
    """Write a store, and describe it with the construction's figures."""
    team = launched_team(workers)
    raw = team.together(lambda: require_raw(data, reading))
    team.from_first(lambda: check_output(path, overwrite))
    joining = team.from_first(lambda: _joining(raw, settings, reading))
    ingest(
        raw.inputs,
        functools.partial(_produce, raw._replace(inputs=[]), joining, settings, reading),
        path,
        settings=[settings.model_dump(), joining, reading.model_dump(include=set(READING))],
        skip_bad=reading.skip_bad,
        team=team,
        summarise=functools.partial(_figures, joining, settings),
    )
    result = team.from_first(lambda: report_written(path))
    if result["efficiency"] is not None and result["efficiency"] < _LOW_EFFICIENCY:
        log.warning(
            "construction efficiency is only %.1f%%. The slope cut aims at pT above %.2f GeV in "
            "%g T: raise build.phi_slope_max to keep softer tracks, or set build.pt_min to leave "
            "their hits out. The layer pairs alone lose %.1f%%.",
            *(100 * result["efficiency"], result["aims_at_pt"], settings.field_tesla),
            100 * result["unpaired_share"],
        )
    return result


def _joining(raw: RawData, settings: BuildSettings, reading: DataSettings) -> Joining:
    def first_events() -> Iterator[RawEvent]:
        for source in raw.inputs:
            try:
                yield from _checked_events(raw, source, reading)
            except InputError:
                if not reading.skip_bad:  # otherwise the build lists it
                    raise

    with held_messages():  # the build says them
        with_hits = (event for event in first_events() if len(event.hit_id))
        events = list(itertools.islice(with_hits, layer_pairs.LEARNING_EVENTS))
    if raw.format == trackml.NAME and settings.layer_pairs is None and events:
        # TrackML's own files with none of its layers are more likely a mistake than a detector.
        _check_paired(events[0], layer_pairs.trackml_pairs(settings))
    return layer_pairs.resolve(settings, events)


def _checked_events(raw: RawData, source: Input, reading: DataSettings) -> Iterator[RawEvent]:
    if raw.format == trackml.NAME and not any("-hits." in x.name.lower() for x in source.files):
        raise InputError(f"{source.path}: its event has no -hits.csv file")
    for event in raw.read(source, reading):
        if problem := units_problem(event, reading):
            raise InputError(f"{source.path}: {problem}")
        yield event


def _check_paired(event: RawEvent, pairs: layer_pairs.Pairs) -> None:
    if len(event.hit_id) and not np.isin(event.hits.layer, pairs).any():
        raise InputError(
            f"{event.name}: none of its {len(event.hit_id)} hits is on a paired layer; {_LEARN}"
        )


def _produce(
    raw: RawData,
    joining: Joining,
    settings: BuildSettings,
    reading: DataSettings,
    source: Input,
    report: Report,
) -> Iterator[EventGraph]:
    counts = report["counts"] = Counter[str]()
    for event in _checked_events(raw, source, reading):
        by_trackmls_table = joining.is_trackml and settings.layer_pairs is None
        if by_trackmls_table and not trackml_scale(event.hits, [1]):
            raise InputError(
                f"{event.name} has hits that are not of TrackML's detector, as the first events' "
                f"are; {_LEARN}"
            )
        yield from build(event, joining, settings, counts)


def _figures(joining: Joining, settings: BuildSettings, reports: list[Report]) -> Report:
    total = sum((Counter(report["counts"]) for report in reports), Counter[str]())
    if total["hits"] and not total["kept_hits"] and settings.pt_min is None:
        raise InputError(f"none of the {total['hits']:,} hits is on a paired layer; {_LEARN}")

    def share(part: float, whole: str) -> float | None:
        return part / total[whole] if total[whole] else None

    by_pt = [
        {
            "pt_from": low,
            "segments": total[f"segments from {low}"],
            "efficiency": share(total[f"found from {low}"], f"segments from {low}"),
        }
        for low in PT_BINS
        if total[f"segments from {low}"]
    ]
    # Near the beam a track's |dphi / dr| is half its curvature.
    aim = 1 / (2 * settings.phi_slope_max * bending_radius(1.0, settings.field_tesla))
    pairs = None if joining.by_distance else layer_pairs.as_rows(joining.pairs)
    figures = {
        "efficiency": share(total["found"], "segments"),
        "purity": share(total["true_edges"], "edges"),
        "efficiency_by_pt": by_pt,
        "unpaired_share": share(total["segments"] - total["paired"], "segments"),
        "left_out_share": share(max(0, total["all_segments"] - total["segments"]), "all_segments"),
        "aims_at_pt": aim,
        "field_tesla": settings.field_tesla,
        "truth_pt_cut": settings.pt_min,
        "raw_hits": total["hits"],
        "kept_hits": total["kept_hits"],
        "layer_pairs": pairs,
    }
    used = settings.model_dump()
    if settings.layer_pairs is not None or not joining.is_trackml:
        used["layer_pairs"] = pairs  # as learned or read, so that the settings repeat the build
    return {"construction": figures, "build": used}
