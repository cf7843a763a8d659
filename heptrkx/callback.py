"""The public base class of a user's callbacks."""

from collections.abc import Mapping
from typing import Any


class Callback:
    """Subclass this to watch a run. Give it to `train`, or name its class in `train.callbacks`.

    Only rank 0 calls it, once for each step, also across a stop and a resume. After a kill the
    steps since the last checkpoint come again. An exception in it ends the job on all ranks.
    """

    def on_step(self, step: int, loss: float) -> None:
        """`step` counts from 1, and `loss` is the weighted mean over its targets on all ranks."""

    def on_validation(self, step: int, metrics: Mapping[str, Any]) -> None:
        """`metrics` are as in metrics.jsonl: `loss`, `auc`, `tracks` and so on."""
