"""`heptrkx evaluate`: a trained model's metrics on labelled events."""

import os
from typing import Any

from heptrkx.data.sources import DataSource
from heptrkx.inference.trained_run import Which, open_scorer
from heptrkx.settings.loading import Overrides


def evaluate(
    run: str | os.PathLike[str],
    data: DataSource,
    *,
    checkpoint: Which = "latest",
    overrides: Overrides = (),
) -> dict[str, Any]:
    """A run's edge and track metrics on all of `data`, shared among ranks if launched so."""
    with open_scorer(run, data, checkpoint, overrides, labelled=True) as scorer:
        if scorer.classes:
            return scorer.metrics()
        edges, tracks = scorer.tallies()
        return edges.metrics() | {"tracks": tracks.metrics(), "track_bins": tracks.bins()}
