"""Hits that several particles share, and their further columns, from the file to the metrics."""

import numpy as np
import pandas as pd
import pytest

import heptrkx
from heptrkx.data.hits.cache import open_hits, read_event
from heptrkx.data.hits.reading import require_raw
from heptrkx.event.tracks import Tracks
from heptrkx.performance.by_column import count_by_column, efficiency_by_column
from heptrkx.performance.matching import match
from heptrkx.performance.track_metrics import track_metrics
from heptrkx.settings.data import DataSettings
from heptrkx.settings.sections import TrackSettings

# Particles 7 and 5 share their first three hits. Particle 9 has three of its own, and one is noise.
HITS = {7: [0, 1, 2, 3], 5: [0, 1, 2, 4, 5], 9: [6, 7, 8], 0: [9]}
ROWS = pd.DataFrame(
    {
        "hit_id": hit + 100,
        "x": hit + 1.0,
        "y": 2.0,
        "z": 30.0 * hit,
        "layer_id": hit,
        "particle_id": owner,
    }
    for owner, hits in HITS.items()
    for hit in hits
).eval("Time = hit_id / 10")
PARTICLES = pd.DataFrame({"particle_id": [5, 7, 9], "isLong": [1, 1, 0], "pt": [0.35, 0.31, 2.5]})


def read(folder, rows=ROWS, **settings):
    rows.to_parquet(folder / "a-hits.parquet")
    PARTICLES.to_parquet(folder / "a-particles.parquet")
    settings = DataSettings(**settings)
    return next(require_raw(folder / "a-hits.parquet", settings).every_event(settings))


def tracks_of(*lists):
    return Tracks(10, np.concatenate(lists), np.cumsum([0, *map(len, lists)]))


@pytest.mark.parametrize("seed", [0, 1])
def test_repeated_rows_are_one_hit_of_several_particles(tmp_path, seed):
    found = read(tmp_path, ROWS.sample(frac=1, random_state=seed), hit_features=["time"])
    stored = read_event(
        open_hits(tmp_path / "a-hits.parquet", DataSettings(hit_features=["time"]), ""), 0
    )
    for hits, truth in (found, stored):
        row = np.argsort(hits.hit_id)
        assert hits.features[row, 0] == pytest.approx(10 + np.arange(10) / 10)
        assert truth.hit_counts().tolist() == [5, 4, 3]
        pairs = row[np.transpose([[0, 3], [0, 4], [3, 4], [0, 6], [9, 9]])]
        assert truth.are_together(pairs).tolist() == [True, True, False, False, False]
        assert truth.are_together(row[np.transpose([[0, 1, 3], [0, 3, 4]])]).tolist() == [
            True,
            False,
        ]


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        (ROWS.assign(x=range(len(ROWS))), {}, "hit_id 100 appears more than once, at different"),
        (pd.concat([ROWS, ROWS[3:4]]), {}, "hit_id 103 appears more than once for one particle"),
        (
            ROWS[:1].merge(pd.DataFrame({"n": range(70)}), "cross").eval("particle_id = n + 1"),
            {},
            "limit is 64",
        ),
        (ROWS, {"hit_features": ["charge"]}, "has no column charge"),
        (ROWS.assign(Time=np.nan), {"hit_features": ["Time"]}, "Time has empty cells"),
        (ROWS, {"hit_features": ["Particle_ID"]}, "is truth and not measured"),
        (ROWS, {"particle_columns": ["pdg"]}, "has no column pdg"),
    ],
)
def test_what_cannot_be_right_is_refused(tmp_path, rows, settings, cause):
    with pytest.raises(heptrkx.InputError, match=cause):
        read(tmp_path, rows, **settings)


def test_lhcbs_matching_and_efficiency_by_column(tmp_path):
    truth = read(tmp_path, particle_columns=["isLong", "pt"]).truth

    def lhcb(*lists):
        return tuple(track_metrics(tracks_of(*lists), truth, TrackSettings())["lhcb"].values())

    assert lhcb([0, 1, 2, 3]) == (2 / 3, 0, 0), "three of its four hits are particle 5's too"
    assert lhcb([0, 1, 2, 3], [0, 1, 2, 4, 5], [6, 7, 9]) == (2 / 3, 1 / 3, 1 / 3)
    assert lhcb([2, 4, 5], [6, 7, 8, 9]) == (2 / 3, 0, 0)
    everyone = np.ones(3, bool)
    counts = count_by_column(
        truth, everyone, match(tracks_of([2, 4, 5], [6, 7, 8]), truth, everyone)
    )
    found = {k: [tuple(x.values()) for x in v] for k, v in efficiency_by_column(counts).items()}
    assert found == {
        "isLong": [(0, 1, 1, 1), (1, 2, 0.5, 0.5)],
        "pt": [(0.3, 2, 0.5, 0.5), (2, 1, 1, 1)],
    }


def test_a_shared_hit_has_a_row_for_each_of_its_tracks():
    hits, ids = tracks_of([0, 1, 2], [1, 2, 4]).rows_by_hit()
    assert list(zip(hits, ids, strict=True))[:7] == [
        (0, 1),
        (1, 1),
        (1, 2),
        (2, 1),
        (2, 2),
        (3, 0),
        (4, 2),
    ]
    assert len(hits) == 12
