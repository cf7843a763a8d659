"""`tracks.builder=layers`, and the efficiency after each stage."""

import numpy as np
import pytest

from heptrkx.event.graph import Coordinates, Signature
from heptrkx.event.truth import Truth
from heptrkx.performance.stage_efficiency import count_survivors, efficiency_by_step
from heptrkx.settings.sections import TrackSettings
from tests.reconstruction.helpers import track_rows

LAYERS = TrackSettings(builder="layers")


def tracks_of(hits, edges, settings=LAYERS, modules=True):
    """`hits` are rows of r, phi, z, layer and module, and `edges` come best first."""
    r, phi, z, layer, module = np.transpose(hits)
    columns = {"layer": layer.astype(int)} | ({"module_id": module.astype(int)} if modules else {})
    nodes = Coordinates().features(r, phi, z)
    return track_rows(nodes, edges, settings, Signature(3, 0, Coordinates()), **columns)


@pytest.mark.parametrize(
    ("second", "joins"),
    [
        ((73, 0.0, 0, 1, 2), True),
        ((73, 0.0, 0, 1, 1), False),  # on the same module
        ((73, 0.12, 0, 1, 2), False),  # 9 mm away across the beam
        ((73, 0.0, 9, 1, 2), False),  # and along it
    ],
)
def test_a_second_hit_on_a_layer_needs_an_overlapping_module(second, joins):
    hits = [(32, 0, 0, 0, 7), (72, 0, 0, 1, 1), second, (116, 0, 0, 2, 7)]
    assert tracks_of(hits, [(0, 1), (1, 3), (0, 2), (2, 3)]) == [0, 0, 0 if joins else -1, 0]


def test_a_shallow_track_goes_far_between_two_modules():
    hits = [(32, 0, 200, 0, 1), (34.5, 0, 215, 0, 2), (72, 0, 450, 1, 1)]
    assert tracks_of(hits, [(0, 2), (1, 2)]) == [0, 0, 0]
    assert tracks_of(hits, [(0, 2), (1, 2)], LAYERS.model_copy(update={"overlap": 2})) == [-1] * 3


def test_overlaps_across_the_seam_and_without_module_ids():
    hits = [(32, np.pi, 0, 0, 1), (72, np.pi - 1e-3, 0, 1, 1), (73, 1e-3 - np.pi, 0, 1, 1)]
    assert tracks_of(hits, [(0, 1), (0, 2)], modules=False) == [0, 0, 0]
    assert tracks_of(hits, [(0, 1), (0, 2)]) == [0, 0, 0], "one id for all says nothing"


def test_a_false_edge_does_not_merge_two_tracks():
    hits = [(r, phi, 0, layer, layer) for layer, r in enumerate((32, 72, 116)) for phi in (0, 0.5)]
    found = tracks_of(hits, [(0, 2), (1, 3), (2, 4), (0, 3), (3, 5)])
    assert found == [0, 1] * 3


def test_copies_of_a_hit_share_its_track_and_count_once():
    hits = [(32, 0, 0, 0, 1), (72, 0, 0, 1, 2), (72, 0, 0, 1, 2), (116, 0, 0, 2, 3)]
    assert tracks_of(hits, [(0, 1), (1, 3)]) == [0] * 4
    assert tracks_of(hits, [(0, 2)]) == [-1] * 4


def test_each_stage_loses_its_own_particles():
    particles = {"particle_id": np.arange(5), "hits": np.array([4, 4, 4, 4, 2])}
    particles |= {"vr": np.array([0, 0, 5, 5, 0]), "after_pair_windows": np.array([4, 4, 3, 2, 4])}
    truth = Truth(np.repeat(np.arange(5), 4), particles)
    # The third particle has two halves, which only a hit of the first would join.
    ends = np.transpose([(0, 1), (1, 2), (4, 5), (5, 6), (8, 9), (10, 11), (9, 3), (3, 10)])
    counts = count_survivors(truth, LAYERS, ends, np.arange(8) != 3, found=np.zeros(5, bool))
    assert [tuple(row.values()) for row in efficiency_by_step(counts)] == [
        ("pair_windows", 0.75, 1),
        ("graph", 0.5, 1),
        ("network", 0.25, 0.5),
        ("tracks", 0, 0),
    ]
