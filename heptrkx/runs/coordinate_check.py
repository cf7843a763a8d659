"""Whether other data's positions can be in the columns and units that they are read in."""

import itertools
import logging

import numpy as np

from heptrkx.data.excerpt import Excerpt
from heptrkx.data.frames import (
    LARGEST_RADIUS,
    LARGEST_Z,
    SMALLEST_RADIUS,
    as_setting,
    is_plausible,
    phi_scale_of,
    with_length,
)
from heptrkx.data.profile import (
    STRETCHED_PHI,
    STRETCHED_PHI_REMEDY,
    Profile,
    Quantiles,
    positions_of,
)
from heptrkx.errors import InputError
from heptrkx.event.graph import Cartesian, Coordinates, Frame

log = logging.getLogger(__name__)

Positions = dict[str, Quantiles]

_OTHER_UNITS = {"r": 5, "z": 50}  # times larger or smaller than in training, throughout
_BENT = 1.7  # times the training edges' phi slope; two sectors already give 2
_USUAL_REACH = 500  # mm, where a run has no figures of its own
_SAY_THEM = (
    "Say which columns they are, and what turns each into mm and radians: --set "
    "'data.coordinates={r: COLUMN, phi: COLUMN, z: COLUMN, r_scale: X, phi_scale: X, z_scale: X}'"
)


def check_coordinates(
    trained: Profile | None,
    found: Profile,
    frame: Frame,
    excerpt: Excerpt,
    name: str,
    insisted: bool,
) -> None:
    """Refuse positions that cannot be in the units that `frame` says, unless the user insists."""
    if not found.positions["r"]:
        return
    known = trained.positions if trained else {}
    problem, remedy = _other_units(known, found.positions), None
    if not problem and not insisted and not is_plausible(frame, excerpt.nodes):
        problem = "some of its values cannot be a radius and an angle"
    if not problem and not insisted and isinstance(frame, Cartesian):
        # Almost any three columns can be x, y and z, so their values prove little.
        other = _likeliest(known, frame, excerpt)
        if other and excerpt.usual_dphi(other) < excerpt.usual_dphi(frame) / 2:
            problem = "its edges would be far longer in phi than in another reading"
    if problem:
        problem = f"the coordinates of {name} ({frame}) are not those of training: {problem}"
        likely = _likeliest(known, frame, excerpt)
        remedy = f"Say what they are, most likely: {as_setting(likely)}" if likely else _SAY_THEM
    elif found.phi_is_stretched and not (trained and trained.phi_is_stretched):
        problem, remedy = STRETCHED_PHI, STRETCHED_PHI_REMEDY
        slopes = trained and trained.phi_slope, found.phi_slope
        # Without a bend to show for it, the graphs' builder may just not have wrapped phi.
        insisted |= not (slopes[0] and slopes[1] and slopes[1] > _BENT * slopes[0])
    if problem and not insisted:
        raise InputError(f"{problem}. {remedy}")
    if problem:
        log.warning("%s. %s", problem, remedy)


def _other_units(trained: Positions, found: Positions) -> str | None:
    if not trained.get("r"):
        r, z = _reach(found["r"]), _reach(found["z"])
        fits = SMALLEST_RADIUS < r < LARGEST_RADIUS and z < LARGEST_Z
        return None if fits else f"its hits would reach r = {r:.4g} mm and z = {z:.4g} mm"
    for axis, limit in _OTHER_UNITS.items():
        theirs, ours = trained[axis], found[axis]
        sizes = [(_reach(ours), _reach(theirs))]
        if axis == "r":  # another part of the same detector changes only one of its ends so much
            sizes.append((ours[1], theirs[1]))
        if all(a > limit * b > 0 for a, b in sizes) or all(0 < limit * a < b for a, b in sizes):
            here, there = sizes[0]
            return f"its hits would reach {axis} = {here:.4g} mm, and those {there:.4g} mm"
    return None


def _reach(quantiles: Quantiles) -> float:
    return max(abs(quantiles[1]), abs(quantiles[3]))


def _likeliest(trained: Positions, frame: Frame, excerpt: Excerpt) -> Frame | None:
    """Of the readings of the same columns that would pass, the one with edges shortest in phi."""
    readings = [
        _scaled_to(trained, kind(*columns), excerpt.nodes)
        for columns in itertools.permutations(frame.columns)
        for kind in (Coordinates, Cartesian)
    ]
    passing = [
        each
        for each in readings
        if is_plausible(each, excerpt.nodes)
        and not _other_units(trained, positions_of(excerpt, each))
    ]

    def cost(each: Frame) -> float:
        """Swapping x and y changes next to nothing, so the columns' own order is favoured."""
        return excerpt.usual_dphi(each) * (1 if each.columns == frame.columns else 1.2)

    return min(passing, key=cost, default=None)


def _scaled_to(trained: Positions, frame: Frame, nodes: np.ndarray) -> Frame:
    """With the powers of ten that bring the hits nearest to those of training."""
    r, _, z = with_length(frame, 1.0).of(nodes)

    def scale(axis: str, values: np.ndarray) -> float:
        wanted = _reach(trained[axis]) if trained.get(axis) else _USUAL_REACH
        reach = max(np.quantile(np.abs(values), 0.99), 1e-30)
        return 10.0 ** round(np.log10(max(wanted, 1) / reach))

    if isinstance(frame, Cartesian):
        return with_length(frame, scale("r", r))
    z_scale = scale("z", z) if trained else scale("r", r)  # two guesses are worse than one
    return Coordinates(*frame.columns, scale("r", r), phi_scale_of(nodes[:, frame.phi]), z_scale)
