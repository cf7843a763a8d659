"""`tracks.builder=chains`."""

import numpy as np
import pytest

from heptrkx.event.graph import Coordinates, Signature
from heptrkx.settings.sections import TrackSettings
from tests.reconstruction.helpers import track_rows


def tracks_of(hits, edges, builder="chains"):
    """`hits` are rows of z, r and module by rising r, and `edges` come best first."""
    z, r, module = np.transpose(hits)
    nodes, settings = Coordinates().features(r + 10, 0 * r, z), TrackSettings(builder=builder)
    signature = Signature(3, 0, Coordinates())
    return track_rows(nodes, edges, settings, signature, module_id=module.astype(int))


def test_an_edge_that_passes_over_a_hit_does_not_lose_it():
    hits, edges = [(5, 25 * at, at) for at in range(4)], [(0, 2), (2, 3), (0, 1), (1, 2)]
    assert tracks_of(hits, edges) == [0] * 4
    assert tracks_of(hits, edges, "walk") == [0, -1, 0, 0]
    assert tracks_of(hits, edges[:3]) == [0, -1, 0, 0], "it has no edge to the next"


def test_a_hit_joins_once_the_gap_beside_it_is_filled():
    hits = [(5, 25 * at, at) for at in range(4)]
    assert tracks_of(hits, [(0, 3), (0, 1), (0, 2), (2, 3), (1, 2)]) == [0] * 4


@pytest.mark.parametrize("modules", [0, 1])
def test_tracks_side_by_side_stay_apart(modules):
    hits = [(x, 25 * at, modules * at) for at in range(3) for x in (5, 5.1)]
    edges = [(0, 2), (1, 3), (2, 4), (0, 3), (1, 2), (2, 5), (3, 5)]
    assert tracks_of(hits, edges) == [0, 1] * 3


@pytest.mark.parametrize(
    ("second", "joins"), [((5, 27, 7), True), ((5, 27, 1), False), ((5, 34, 7), False)]
)
def test_a_crossing_needs_close_hits_on_other_modules(second, joins):
    hits = [(5, 0, 0), (5, 25, 1), second, (5, 60, 2)]
    assert tracks_of(hits, [(0, 1), (1, 3), (0, 2)]) == [0, 0, 0 if joins else -1, 0]


def test_copies_count_once_and_no_edges_give_no_tracks():
    hits = [(5, 0, 0), (5, 25, 1), (5, 25, 1), (5, 50, 2)]
    assert tracks_of(hits, [(0, 1), (1, 3)]) == [0] * 4
    assert tracks_of(hits, [(0, 2)]) == tracks_of(hits, []) == [-1] * 4
