"""A measurement's figures, each with its 68% interval where one is known."""

import math
from collections.abc import Iterator

from heptrkx.performance.track_metrics import interval
from heptrkx.tasks.task import Measurement

Figure = list[float]  # a value, and maybe its lower and upper ends

REMARK = (
    "Intervals are 68%: Clopper and Pearson's for shares, and Hanley and McNeil's for the AUC. "
    "They come from the size of the data alone. Another seed can move a run further."
)


def figures_with_intervals(result: Measurement) -> dict[str, Figure]:
    return {name: figure for name, figure in _figures(result) if figure}


def _figures(result: Measurement) -> Iterator[tuple[str, Figure | None]]:
    metrics, _, histogram, _ = result
    if tracks := metrics.get("tracks"):
        yield "track efficiency", _share(tracks["efficiency"], tracks["particles"])
        yield "fake rate", _share(tracks["fake_rate"], tracks["candidates"])
        yield "duplicate rate", _share(tracks["duplicate_rate"], tracks["candidates"])
    if "accuracy" in metrics:
        yield "accuracy", _share(metrics["accuracy"], metrics["nodes"])
    if histogram:
        logits, fakes, trues = histogram.table()
        accepted = int((fakes + trues)[logits > 0].sum())
        kind = "node" if "nodes" in metrics else "edge"
        yield f"{kind} efficiency", _share(metrics["efficiency"], int(trues.sum()))
        yield f"{kind} purity", _share(metrics["purity"], accepted)
        yield "AUC", _auc(metrics["auc"], int(trues.sum()), int(fakes.sum()))
    yield "loss", None if metrics["loss"] is None else [metrics["loss"]]


def _share(value: float | None, whole: int) -> Figure | None:
    return None if value is None else interval(round(value * whole), whole)


def _auc(auc: float | None, trues: int, fakes: int) -> Figure | None:
    if auc is None:
        return None
    of_trues = (trues - 1) * (auc / (2 - auc) - auc**2)
    of_fakes = (fakes - 1) * (2 * auc**2 / (1 + auc) - auc**2)
    error = math.sqrt(max(auc * (1 - auc) + of_trues + of_fakes, 0) / (trues * fakes))
    return [auc, max(auc - error, 0), min(auc + error, 1)]
