"""How other data differs from a run's training data: what cannot be right, and what has shifted."""

import logging
from collections.abc import Iterator

import numpy as np

from heptrkx.data.excerpt import Excerpt
from heptrkx.data.frames import (
    LARGEST_RADIUS,
    SMALLEST_RADIUS,
    as_setting,
    is_plausible,
    phi_scale_of,
    with_length,
)
from heptrkx.data.profile import STRETCHED_PHI, STRETCHED_PHI_REMEDY, Profile, Quantiles
from heptrkx.errors import InputError
from heptrkx.graph import Coordinates, Frame, Signature
from heptrkx.runs.conversion import Conversion

log = logging.getLogger(__name__)

_OTHER_UNITS = {"r": 5, "z": 50}  # times larger or smaller than in training, throughout
_LENGTHS = (1.0, 10.0, 1000.0, 0.001)  # mm in a unit
_BENT = 1.7  # times the training edges' phi slope; two sectors already give 2
_DENSER = 1.5  # times the most edges a node of any training graph, or under the least
_WIDER = 5  # times a feature's range in training, or under it
_USUAL_REACH = 500  # mm, where a run has no figures of its own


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
    problem, remedy = _other_units(trained, found), None
    if not problem and not insisted and not is_plausible(frame, excerpt.nodes):
        problem = "some of its values cannot be a radius and an angle"
    if problem:
        problem = (
            f"the coordinates of {name} ({frame}) are not those of the training graphs: {problem}"
        )
        remedy = (
            f"Say what they are, most likely: {as_setting(_likeliest(trained, frame, excerpt))}"
        )
    elif found.phi_is_stretched and not (trained and trained.phi_is_stretched):
        problem, remedy = STRETCHED_PHI, STRETCHED_PHI_REMEDY
        slopes = trained and trained.phi_slope, found.phi_slope
        # Without a bend to show for it, the graphs' builder may just not have wrapped phi.
        insisted |= not (slopes[0] and slopes[1] and slopes[1] > _BENT * slopes[0])
    if problem and not insisted:
        raise InputError(f"{problem}. {remedy}")
    if problem:
        log.warning("%s. %s", problem, remedy)


def _other_units(trained: Profile | None, found: Profile) -> str | None:
    if not (trained and trained.positions.get("r")):
        r, z = _reach(found.positions["r"]), _reach(found.positions["z"])
        fits = SMALLEST_RADIUS < r < LARGEST_RADIUS and z < 2 * LARGEST_RADIUS
        return None if fits else f"its hits would reach r = {r:.3g} mm and z = {z:.3g} mm"
    for axis, limit in _OTHER_UNITS.items():
        theirs, ours = trained.positions[axis], found.positions[axis]
        sizes = [(_reach(ours), _reach(theirs))]
        if axis == "r":  # another part of the same detector changes only one of its ends so much
            sizes.append((ours[1], theirs[1]))
        if all(a > limit * b > 0 for a, b in sizes) or all(0 < limit * a < b for a, b in sizes):
            here, there = sizes[0]
            return f"its hits would reach {axis} = {here:.3g} mm, and those {there:.3g} mm"
    return None


def _reach(quantiles: Quantiles) -> float:
    return max(abs(quantiles[1]), abs(quantiles[3]))


def _likeliest(trained: Profile | None, frame: Frame, excerpt: Excerpt) -> Frame:
    """In the units that bring the hits nearest to those of training."""
    bare = with_length(frame, 1.0).of(excerpt.nodes)

    def unit(axis: str, values: np.ndarray) -> float:
        wanted = (
            _reach(trained.positions[axis])
            if trained and trained.positions.get(axis)
            else _USUAL_REACH
        )
        reach = max(np.quantile(np.abs(values), 0.99), 1e-30)
        return min(_LENGTHS, key=lambda length: abs(np.log(length * reach / max(wanted, 1))))

    if not isinstance(frame, Coordinates):
        return with_length(frame, unit("r", bare[0]))
    scales = unit("r", bare[0]), phi_scale_of(excerpt.nodes[:, frame.phi]), unit("z", bare[2])
    if trained is None:  # a guess at two sizes is worse than one unit for both
        scales = *scales[:2], scales[0]
    return Coordinates(*frame.columns, *scales)


def shifts(
    signature: Signature,
    trained: Profile | None,
    found: Profile,
    conversion: Conversion,
    training: bool,
) -> Iterator[str]:
    """Each way in which the model will meet what it was not trained on, as a sentence."""
    if not (signature.turns_edges or signature.node_outputs or training):
        yield from _of_direction(trained, found)
    if trained is None:
        return
    theirs, ours = trained.edges_per_node, found.edges_per_node
    if theirs and ours and not theirs[0] / _DENSER <= ours[2] <= theirs[-1] * _DENSER:
        yield (
            f"its graphs have {ours[2]:.3g} edges a node, but the training graphs had "
            f"{theirs[2]:.3g} (from {theirs[0]:.3g} to {theirs[-1]:.3g}), so scores may be poor"
        )
    if abs(found.repeated_share - trained.repeated_share) > 0.2:
        yield (
            f"{found.repeated_share:.0%} of its edges join two hits a second time, but "
            f"{trained.repeated_share:.0%} did in training, so scores may be poor"
        )
    yield from _of_construction(trained, found)
    if moved := list(_moved_features(signature, trained, found, conversion)):
        more = f"; and {len(moved) - 3} more" if len(moved) > 3 else ""
        yield f"its values are unlike those of training: {'; '.join(moved[:3])}{more}"


def _of_direction(trained: Profile | None, found: Profile) -> Iterator[str]:
    here = (
        "" if found.inward_share is None else f" {found.inward_share:.0%} of these point inwards."
    )
    if trained is None:
        yield (
            "this run was trained by a release whose scores depend on which way each edge is "
            f"written, so they must point as the training edges did.{here} A new run of a "
            "built-in model does not mind."
        )
    elif here and abs((trained.inward_share or 0) - (found.inward_share or 0)) > 0.1:
        yield (
            "this model's scores depend on which way each edge is written, and "
            f"{trained.inward_share:.0%} of the training edges pointed inwards.{here}"
        )


def _of_construction(trained: Profile, found: Profile) -> Iterator[str]:
    cut, known = trained.truth_pt_cut, found.build or found.lowest_pt is not None
    if cut and known and (found.truth_pt_cut or 0) < 0.7 * cut:
        yield (
            f"truth chose the training hits, by pT above {cut:.3g} GeV, and these graphs have "
            "softer ones too, so scores may be poor"
        )
    if trained.build and found.build:
        changes = [
            "other build.layer_pairs"
            if key == "layer_pairs"
            else f"build.{key}={value} and not {trained.build[key]}"
            for key, value in found.build.items()
            if trained.build.get(key, value) != value and "sectors" not in key
        ]
        if changes:
            yield f"its graphs were built unlike the training graphs, with {', '.join(changes)}"


def _moved_features(
    signature: Signature, trained: Profile, found: Profile, conversion: Conversion
) -> Iterator[str]:
    compared = [
        (axis, trained.positions.get(axis, []), found.positions.get(axis, []))
        for axis in ("r", "z")
    ]
    of_frame = signature.coordinates.columns if signature.coordinates else ()
    for kind, columns, theirs, ours, skipped in (
        ("node", conversion.nodes, trained.node_features, found.node_features, of_frame),
        ("edge", conversion.edges, trained.edge_features, found.edge_features, ()),
    ):
        for at, (source, factor, old) in enumerate(zip(*columns, theirs, strict=False)):
            if at not in skipped and source < len(ours):
                compared.append(
                    (f"{kind} feature {at}", old, sorted(factor * x for x in ours[source]))
                )
    for name, old, new in compared:
        if old and new and (change := _change(old, new)):
            yield f"{name} {change}"


def _change(old: Quantiles, new: Quantiles) -> str | None:
    span, old_width, new_width = old[-1] - old[0], old[3] - old[1], new[3] - new[1]
    if span and max(new[-1] - old[-1], old[0] - new[0]) > 100 * span:
        furthest = max(new[0], new[-1], key=abs)
        return f"reaches {furthest:.3g}, and stayed within {old[0]:.3g} to {old[-1]:.3g}"
    other_width = 0 < _WIDER * min(old_width, new_width) < max(old_width, new_width)
    if other_width or not old[0] <= new[2] <= old[-1]:
        now, before = (f"from {each[1]:.3g} to {each[3]:.3g}" for each in (new, old))
        return f"is mostly {now}, and was {before}"
    return None
