"""The efficiency that is left after each step, from the layer pairs to the finished tracks.

A particle is left if true links still join over half of its hits, and enough of them for a track.
"""

from typing import Any

import numpy as np

from heptrkx.event.truth import PROMPT, Truth
from heptrkx.performance.matching import targets_among
from heptrkx.performance.track_metrics import ratio
from heptrkx.reconstruction.graphs.truth import STEPS, largest_pieces
from heptrkx.settings.sections import TrackSettings

_ORDER = (*STEPS, "graph", "network", "tracks")


def count_survivors(
    truth: Truth, settings: TrackSettings, edges: np.ndarray, above: np.ndarray, found: np.ndarray
) -> np.ndarray:
    """Return counts [step, (all, prompt), (left, targets)], which can be added over events.

    Of the graph's [2, E] `edges`, `above` marks those over the cut. `found` marks the particles
    that a track matches.
    """
    counts = np.zeros((len(_ORDER), 2, 2), np.int64)
    if not truth.is_complete:  # what graph building lost is then unknown
        return counts
    joined = {x: truth.column(f"after_{x}") for x in STEPS if f"after_{x}" in truth.particles}
    for step, links in (("graph", edges), ("network", edges[:, above])):
        joined[step] = largest_pieces(links, truth)
    hits, is_target = truth.hit_counts("layer_hits"), targets_among(truth, settings)
    left = {step: (2 * most > hits) & (most >= settings.min_hits) for step, most in joined.items()}
    groups = is_target, is_target & (truth.column("vr") <= PROMPT)
    for step, own in (left | {"tracks": found}).items():
        counts[_ORDER.index(step)] = [[own[group].sum(), group.sum()] for group in groups]
    return counts


def efficiency_by_step(counts: np.ndarray) -> list[dict[str, Any]]:
    return [
        {"stage": step, "efficiency": ratio(*every), "prompt_efficiency": ratio(*prompt)}
        for step, (every, prompt) in zip(_ORDER, counts.tolist(), strict=True)
        if every[1]
    ]
