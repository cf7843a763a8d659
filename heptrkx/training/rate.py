"""The learning rate of each step."""

import math

from heptrkx.settings.sections import TrainSettings

_WARM_UP = 0.05  # share of the run


def learning_rate(settings: TrainSettings, step: int, total: int) -> float:
    """For `step`, counted from 1."""
    assert settings.learning_rate is not None
    if settings.schedule == "constant":
        return settings.learning_rate
    warm = max(1.0, _WARM_UP * total)
    left = (total - step + 1) / (total - warm + 1)
    if settings.schedule == "cosine":
        left = math.sin(math.pi / 2 * min(left, 1)) ** 2
    return settings.learning_rate * min(step / warm, left)
