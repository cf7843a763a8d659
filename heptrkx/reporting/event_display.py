"""One event in r-z and x-y, with the tracks that were found, missed and made up."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import logit

from heptrkx.data.dataset import event_name
from heptrkx.data.indexing import evenly_spaced
from heptrkx.event.truth import Truth
from heptrkx.performance.matching import match, targets_among
from heptrkx.performance.track_tally import with_directions
from heptrkx.reconstruction.chain import make_tracks
from heptrkx.reconstruction.findings import Findings
from heptrkx.reporting.plot import BLUE, GREY, RED, Plot, panels
from heptrkx.settings.sections import TrackSettings
from heptrkx.tasks.scores import LabelledEvent

NAME = "event"
_MOST_DRAWN = 1000  # of each kind
_LOOKS = {"found": (GREY, 0.35), "missed": (BLUE, 1.3), "fake": (RED, 1.3)}

Lines = Mapping[str, list[np.ndarray]]  # by kind, each line's hits in order


def event_display(event: LabelledEvent, settings: TrackSettings) -> Plot:
    """Draw tracks, or edges if the event has no particle ids."""
    findings, true = event.findings, event.labels
    if event.truth:
        noun, lines = (
            "tracks",
            _tracks(findings, with_directions(event.truth, findings.hits), settings),
        )
    else:
        noun, chosen = "edges", findings.logits > logit(settings.score_cut)
        kinds, ends = (true & chosen, true & ~chosen, ~true & chosen), findings.graph.ends.T
        lines = {
            x: list(findings.graph_hits[ends[rows]]) for x, rows in zip(_LOOKS, kinds, strict=True)
        }
    r, phi, z = findings.hits.position
    x, y = r * np.cos(phi), r * np.sin(phi)
    both = panels(2, 5.6)
    rows: list[Any] = [("kind", "line", "x [mm]", "y [mm]", "z [mm]")]
    for kind, own in lines.items():
        drawn = [own[at] for at in evenly_spaced(len(own), _MOST_DRAWN)]
        rows += [(kind, n, x[at], y[at], z[at]) for n, hits in enumerate(drawn) for at in hits]
        # One path for all, which is broken at the -1 after each.
        path = np.array([hit for hits in drawn for hit in (*hits, -1)], int)
        (colour, width), label = _LOOKS[kind], f"{kind.capitalize()} {noun}: {len(own):,}"
        for axes, view in zip(both, ((z, r), (x, y)), strict=True):
            points = (np.append(values, np.nan)[path] for values in view)
            axes.plot(*points, color=colour, linewidth=width, label=label)
    both[0].set(xlabel="z [mm]", ylabel="r [mm]")
    both[1].set(xlabel="x [mm]", ylabel="y [mm]")
    both[1].set_aspect("equal", "datalim")
    legend = both[0].figure.legend(
        *both[0].get_legend_handles_labels(), loc="outside lower center", ncols=3
    )
    for handle in legend.get_lines():
        handle.set_linewidth(2)
    caption = f"{event_name(findings.hits.name)} in r-z and x-y."
    if event.truth:
        caption += " A missed particle is drawn through those of its hits that are in the graph."
    if max(map(len, lines.values())) > _MOST_DRAWN:
        caption += f" At most {_MOST_DRAWN:,} {noun} of each kind are drawn."
    return Plot(NAME, caption, both[0].figure, rows)


def _tracks(scored: Findings, truth: Truth, settings: TrackSettings) -> Lines:
    """Choose them as the metrics do, but with one track for each particle that is found."""
    tracks, is_target = make_tracks(scored, settings).tracks, targets_among(truth, settings)
    matches = match(tracks, truth, is_target)
    of_targets, in_order = matches.are_of(is_target), scored.graph_hits[scored.order.nodes]
    found = ~matches.fake[0] & of_targets
    fake = matches.fakes(settings) & (of_targets | (settings.scored == "all"))
    each, owner = np.split(tracks.hits, tracks.offsets[1:-1]), truth.particle_rows[in_order]
    return {
        "found": [each[at] for at in np.flatnonzero(found)],
        "missed": [in_order[owner == at] for at in np.flatnonzero(is_target & ~matches.found[0])],
        "fake": [each[at] for at in np.flatnonzero(fake)],
    }
