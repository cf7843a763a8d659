"""The `heptrkx` model's weights as a plain statement of the architecture holds them."""

from collections.abc import Mapping

import numpy as np


def unfactored(factored: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Join each first layer's pieces into one matrix, in the order of its concatenated input."""
    w = dict(factored)
    # Nodes read [received sum, sent sum, node], and each of those is [encoded, current].
    encoded, current = np.split(w.pop("node/encoded"), 3), np.split(w["node/w1"], 3)
    w["node/w1"] = np.concatenate([x for both in zip(encoded, current, strict=True) for x in both])
    for name, pieces in (
        ("edge", ("encoded", "w1", "receiver", "sender")),
        ("encode_edge", ("w1", "receiver", "sender")),
    ):
        w[f"{name}/w1"] = np.concatenate([w.pop(f"{name}/{piece}") for piece in pieces])
    w["score/w"] = w["score/w"][:, None]
    return w
