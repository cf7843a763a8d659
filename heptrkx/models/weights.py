"""First values of the built-in models' weights. NumPy draws them, so every backend's agree."""

from collections.abc import Mapping, Sequence

import numpy as np

from heptrkx.errors import InputError

Arrays = dict[str, np.ndarray]


def check_shapes(wanted: Mapping[str, Sequence[int]], values: Mapping[str, np.ndarray]) -> None:
    """Refuse a checkpoint's arrays unless they are the model's."""
    for name in sorted(wanted.keys() | values.keys()):
        own = tuple(wanted[name]) if name in wanted else None
        if own != (found := values[name].shape if name in values else None):
            raise InputError(
                f"the checkpoint does not fit the model: {name} has shape {found} there and {own} "
                "here"
            )


def matrix(rng: np.random.Generator, shape: tuple[int, ...], fan_in: int) -> np.ndarray:
    """Normal with variance 1 / fan_in, cut at two deviations, as Sonnet's Linear has it."""
    values = rng.standard_normal(shape)
    while (far := np.abs(values) > 2).any():
        values[far] = rng.standard_normal(int(far.sum()))
    return (values / np.sqrt(fan_in)).astype(np.float32)


def perceptron(
    rng: np.random.Generator,
    name: str,
    widths: tuple[int, int, int],
    *,
    norm: bool = False,
    **factored: int,
) -> Arrays:
    """A block's weights, for `widths` of its inputs, hidden layer and output.

    `factored` names further inputs to the first layer, with their widths, that the model
    multiplies itself: an edge's receiver and sender, or terms that no hop changes.
    """
    inputs, hidden, out = widths
    fan_in = inputs + sum(factored.values())
    arrays = {
        part: matrix(rng, (rows, hidden), fan_in)
        for part, rows in {"w1": inputs, **factored}.items()
    }
    arrays |= {
        "b1": np.zeros(hidden),
        "w2": matrix(rng, (hidden, out), hidden),
        "b2": np.zeros(out),
    }
    if norm:
        arrays |= {"gain": np.ones(out), "shift": np.zeros(out)}
    return {f"{name}/{part}": array.astype(np.float32) for part, array in arrays.items()}


def stacked(layers: list[Arrays]) -> Arrays:
    """Unshared layers as one array of each name, with the layer first."""
    return {name: np.stack([layer[name] for layer in layers]) for name in layers[0]}
