"""`heptrkx evaluate`: a trained model's metrics on labelled events."""

import os
from typing import Any

from heptrkx.config_loading import Overrides
from heptrkx.data.sources import DataSource
from heptrkx.evaluation.trained_run import Which, open_scorer


def evaluate(
    run: str | os.PathLike[str],
    data: DataSource,
    *,
    checkpoint: Which = "latest",
    overrides: Overrides = (),
) -> dict[str, Any]:
    """Edge metrics of a run's model on every event of `data`, shared among ranks if launched so."""
    with open_scorer(run, data, checkpoint, overrides, labelled=True) as scorer:
        return scorer.metrics()
