"""How the sizes of graphs or events are spread."""

import math
from typing import Any

import numpy as np

_QUANTILES = {"min": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "99%": 0.99, "max": 1}
_BINS = 10


def spread(sizes: np.ndarray) -> dict[str, Any]:
    low, span = int(sizes.min()), int(np.ptp(sizes)) + 1
    width = math.ceil(span / _BINS)
    counts = np.bincount((sizes - low) // width).tolist()
    quantiles = {name: round(float(np.quantile(sizes, at))) for name, at in _QUANTILES.items()}
    bins = [
        {"from": low + at * width, "to": low + (at + 1) * width - 1, "graphs": count}
        for at, count in enumerate(counts)
    ]
    return quantiles | {"histogram": bins}
