"""The names of the filter's features, in the order of src/general_features.h, and their scaling."""

import numpy as np

from heptrkx.construction.learned.kernel import Scaling

# Small for a true triplet. They are scaled by their usual size there, and so read as logarithms.
RESIDUALS = (
    *("the kink along the field", "its size"),
    *("the curvature around the field", "its size"),
    *("how far the circle through the hits misses the axis", "its size"),
    *("the kink around the field", "its size"),
    "the whole kink",
    "how far the middle hit is off the line",
    "and how far along the field",
    "how far the line misses the axis",
    *(f"the {which} pair's turn around the axis" for which in ("first", "second")),
)
# These are scaled by their mean and spread.
PLACES = (
    "w where the line passes the axis",
    "the line's eta",
    "how directly the line leaves the axis",
    *(f"the log of hit {at}'s distance from the axis" for at in (1, 2, 3)),
    *(f"hit {at}'s w" for at in (1, 2, 3)),
    *(f"the log of the {which} pair's length" for which in ("first", "second")),
)
RARITIES = tuple(f"how rare the {which} pair's layers are" for which in ("first", "second"))
# These are 0 in a symmetric detector.
SIDES = ("the middle hit's u", "its v", "the line's direction in u", "and in v")
FEATURES = (*RESIDUALS, *PLACES, *RARITIES, *SIDES)
VERTEX = len(RESIDUALS)  # the first of the PLACES


def fit_scaling(true: np.ndarray, symmetric: bool) -> Scaling:
    """To [T, F] unscaled features of true triplets."""
    low, centre, high = np.quantile(true.astype(float), [0.1, 0.5, 0.9], axis=0)
    gain = 4 / np.maximum(high - low, 0.01 * np.abs(centre) + 1e-3)
    count = len(RESIDUALS)
    centre[:count] = 0
    gain[:count] = 1 / np.maximum(np.median(np.abs(true[:, :count]), axis=0), 1e-7)
    rarities = slice(count + len(PLACES), -len(SIDES))
    gain[rarities] = 2
    if symmetric:
        gain[-len(SIDES) :] = 0
    return Scaling(centre.tolist(), gain.tolist())
