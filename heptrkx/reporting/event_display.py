"""One event in r-z and x-y, with the tracks that were found, missed and made up."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import logit

from heptrkx.data.dataset import event_name
from heptrkx.data.indexing import evenly_spaced
from heptrkx.reporting.plot import BLUE, GREY, RED, Plot, panels
from heptrkx.settings.sections import TrackSettings
from heptrkx.tracking.event import Event
from heptrkx.tracking.matching import match
from heptrkx.tracking.particles import Particles, particles_of, truth_problem

NAME = "event"
_MOST_DRAWN = 1000  # of each kind
_LOOKS = {"found": (GREY, 0.35), "missed": (BLUE, 1.3), "fake": (RED, 1.3)}

Lines = Mapping[str, list[np.ndarray]]  # by kind, each line's hits in order


def event_display(event: Event, logits: np.ndarray, cut: float, settings: TrackSettings) -> Plot:
    """Without particle ids it shows edges."""
    assert event.position is not None
    if particles := None if truth_problem(event) else particles_of(event, settings):
        noun, lines = "tracks", _tracks(event, logits, cut, settings, particles)
    else:
        noun, true, chosen = "edges", event.labels(), logits > logit(cut)
        kinds = true & chosen, true & ~chosen, ~true & chosen
        lines = {x: list(event.ends.T[rows]) for x, rows in zip(_LOOKS, kinds, strict=True)}
    r, phi, z = event.position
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
    caption = f"{event_name(event.name)} in r-z and x-y."
    if particles:
        caption += " A missed particle is drawn through those of its hits that are in the graph."
    if max(map(len, lines.values())) > _MOST_DRAWN:
        caption += f" At most {_MOST_DRAWN:,} {noun} of each kind are drawn."
    return Plot(NAME, caption, both[0].figure, rows)


def _tracks(
    event: Event, logits: np.ndarray, cut: float, settings: TrackSettings, particles: Particles
) -> Lines:
    """Counted as the metrics count them, but with one track for each particle that is found."""
    track, wanted = event.tracks(logits, cut, settings), particles.reconstructable
    matches = match(track, particles)
    is_target = np.append(wanted, False)[matches.majority]
    fake = matches.impure if settings.fake == "impure" else matches.fake[0]
    fake = fake & (is_target | (settings.scored == "all"))
    return {
        "found": _hits_of(event, track, ~matches.fake[0] & is_target),
        "missed": _hits_of(event, particles.of_hit, wanted & ~matches.found[0]),
        "fake": _hits_of(event, track, fake),
    }


def _hits_of(event: Event, owner: np.ndarray, chosen: np.ndarray) -> list[np.ndarray]:
    """For each chosen track or particle, its hits from the inside out. `owner` is each hit's."""
    order = np.lexsort((event.ranks(), owner))
    starts = np.searchsorted(owner[order], np.arange(len(chosen) + 1))
    return [order[starts[at] : starts[at + 1]] for at in np.flatnonzero(chosen)]
