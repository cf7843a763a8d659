"""`build.method=cuts`: two typed cuts on the pairs of hits in paired layers."""

import dataclasses
import itertools
import logging
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from heptrkx.construction import layer_pairs
from heptrkx.construction.builder import PT_BINS, build, surveys_in
from heptrkx.construction.layer_pairs import Joining
from heptrkx.data.hits import trackml
from heptrkx.data.hits.detector import bending_radius, trackml_scale
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.hits.reading import RawData
from heptrkx.data.ingest import Report
from heptrkx.data.messages import held_messages
from heptrkx.errors import InputError
from heptrkx.graph import EventGraph
from heptrkx.settings.data import DataSettings
from heptrkx.settings.sections import BuildSettings

log = logging.getLogger(__name__)

_LOW_EFFICIENCY = 0.9
_LEARN = "see build.detector and build.layer_pairs, or: --set build.layer_pairs=learn"


@dataclasses.dataclass(frozen=True)
class CutConstruction:
    settings: BuildSettings
    joining: Joining
    reads_cells = False

    @classmethod
    def fitted(
        cls, raw: RawData, settings: BuildSettings, reading: DataSettings, by_truth: bool = True
    ) -> "CutConstruction":
        """To the first events, which tell what detector it is."""
        events = _first_events(raw.without_cells(), reading)
        if raw.format == trackml.NAME and settings.layer_pairs is None and events:
            # TrackML's own files with none of its layers are more likely a mistake than a detector.
            _check_paired(events[0], layer_pairs.trackml_pairs(settings))
        events = events if by_truth else [event.without_truth() for event in events]
        return cls(settings, layer_pairs.resolve(settings, events))

    def identity(self) -> Any:
        return [self.settings.model_dump(), self.joining]

    def graphs(self, event: RawEvent, report: Report) -> Iterator[EventGraph]:
        by_trackmls_table = self.joining.is_trackml and self.settings.layer_pairs is None
        if by_trackmls_table and not trackml_scale(event.hits, [1]):
            raise InputError(
                f"{event.name} has hits that are not of TrackML's detector, as the first events' "
                f"are; {_LEARN}"
            )
        return build(event, self.joining, self.settings, report)

    def notes(self, reports: list[Report]) -> Report:
        joining, settings = self.joining, self.settings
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
            "left_out_share": share(
                max(0, total["all_segments"] - total["segments"]), "all_segments"
            ),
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
        return {"construction": figures, "build": used} | surveys_in(reports)


def warn_of_losses(figures: dict[str, Any]) -> None:
    if figures.get("efficiency") is not None and figures["efficiency"] < _LOW_EFFICIENCY:
        log.warning(
            "construction efficiency is only %.1f%%. The slope cut aims at pT above %.2f GeV in "
            "%g T: raise build.phi_slope_max to keep softer tracks, or set build.pt_min to leave "
            "their hits out. The layer pairs alone lose %.1f%%.",
            *(100 * figures["efficiency"], figures["aims_at_pt"], figures["field_tesla"]),
            100 * figures["unpaired_share"],
        )


def _first_events(raw: RawData, reading: DataSettings) -> list[RawEvent]:
    def every_event() -> Iterator[RawEvent]:
        for source in raw.inputs:
            try:
                yield from raw.checked(source, reading)
            except InputError:
                if not reading.skip_bad:  # otherwise the build lists it
                    raise

    with held_messages():  # the build says them
        with_hits = (event for event in every_event() if len(event.hit_id))
        return list(itertools.islice(with_hits, layer_pairs.LEARNING_EVENTS))


def _check_paired(event: RawEvent, pairs: layer_pairs.Pairs) -> None:
    if len(event.hit_id) and not np.isin(event.hits.layer, pairs).any():
        raise InputError(
            f"{event.name}: none of its {len(event.hit_id)} hits is on a paired layer; {_LEARN}"
        )
