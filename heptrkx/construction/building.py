"""A folder of raw events into a store, with the construction's figures."""

import functools
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.construction import layer_pairs
from heptrkx.construction.builder import PT_BINS, build
from heptrkx.data.hits.detector import bending_radius
from heptrkx.data.hits.trackml import RawEvent, by_kind, find_events, read_event
from heptrkx.data.ingest import Input, Report, ingest
from heptrkx.data.inspection import report_written
from heptrkx.data.store.writer import check_output
from heptrkx.errors import InputError
from heptrkx.graph import EventGraph
from heptrkx.settings.sections import BuildSettings
from heptrkx.system.team import launched_team

log = logging.getLogger(__name__)

_LOW_EFFICIENCY = 0.9


def build_graphs(
    raw: Path,
    path: Path,
    settings: BuildSettings,
    skip_bad: bool,
    workers: int | None,
    overwrite: bool,
) -> dict[str, Any]:
    """Write a store, and describe it with the construction's figures."""
    team = launched_team(workers)
    events = team.together(lambda: find_events(raw))
    team.from_first(lambda: check_output(path, overwrite))
    samples = itertools.islice(_readable(events, skip_bad), layer_pairs.LEARNING_EVENTS)
    pairs = team.from_first(lambda: layer_pairs.resolve(settings, samples))
    ingest(
        [Input(hits, list(files.values())) for hits, files in events.items()],
        functools.partial(_produce, pairs, settings),
        path,
        settings=[settings.model_dump(), pairs],
        skip_bad=skip_bad,
        team=team,
        summarise=functools.partial(_figures, pairs, settings),
    )
    result = team.from_first(lambda: report_written(path))
    if result["efficiency"] is not None and result["efficiency"] < _LOW_EFFICIENCY:
        log.warning(
            "construction efficiency is only %.1f%%. The slope cut aims at pT above %.2f GeV: "
            "raise build.phi_slope_max to keep softer tracks, or set build.pt_min to leave their "
            "hits out. The layer pairs alone lose %.1f%%.",
            *(100 * result["efficiency"], result["aims_at_pt"], 100 * result["unpaired_share"]),
        )
    return result


def _readable(events: dict[Path, dict[str, Path]], skip_bad: bool) -> Iterator[RawEvent]:
    for files in events.values():
        try:
            yield read_event(files)
        except InputError:
            if not skip_bad:  # otherwise the build lists it
                raise


def _produce(
    pairs: layer_pairs.Pairs, settings: BuildSettings, files: Input, report: Report
) -> Iterator[EventGraph]:
    event = read_event(by_kind(files.files))
    if not np.isin(event.hits.layer, pairs).any():
        raise InputError(
            f"none of its {len(event.hit_id)} hits is on a paired layer; see build.detector "
            "and build.layer_pairs"
        )
    return build(event, pairs, settings, report)


def _figures(pairs: layer_pairs.Pairs, settings: BuildSettings, reports: list[Report]) -> Report:
    def total(name: str) -> Any:
        return np.sum([report[name] for report in reports if name in report], axis=0)

    def share(part: float, whole: float) -> float | None:
        return float(part / whole) if whole else None

    counts = (
        np.broadcast_to(total(name), len(PT_BINS)) for name in ("found_by_pt", "segments_by_pt")
    )
    by_pt = [
        {"pt_from": low, "segments": int(every), "efficiency": share(found, every)}
        for low, found, every in zip(PT_BINS, *counts, strict=True)
        if every
    ]
    # Near the beam a track's |dphi / dr| is half its curvature.
    aim = 1 / (2 * settings.phi_slope_max * bending_radius(1.0, settings.field_tesla))
    figures = {
        "efficiency": share(total("found"), total("segments")),
        "purity": share(total("found"), total("edges")),
        "efficiency_by_pt": by_pt,
        "unpaired_share": share(total("segments") - total("paired"), total("segments")),
        "aims_at_pt": aim,
        "truth_pt_cut": settings.pt_min,
        "raw_hits": int(total("hits")),
        "kept_hits": int(total("kept_hits")),
        "layer_pairs": layer_pairs.as_rows(pairs),
    }
    return {"construction": figures, "build": settings.model_dump()}
