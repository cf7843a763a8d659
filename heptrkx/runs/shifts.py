"""How other data has shifted from a run's training data."""

from collections.abc import Iterator

from heptrkx.data.profile import Profile, Quantiles
from heptrkx.event.graph import Signature
from heptrkx.runs.conversion import Conversion
from heptrkx.settings.sections import BuildSettings

_DENSER = 1.5  # times the most edges a node of any training graph, or under the least
_WIDER = 5  # times a feature's range in training, or under it
_MORE_BENT, _MORE_TURN = 3, 2  # times the training edges' median phi slope, and their mean turn
_STRAIGHT = 2e-5  # radians a mm: the phi slope of 15 GeV in 2 T
_SOME_NOISE = 0.02  # of the hits


def shifts(
    signature: Signature,
    trained: Profile | None,
    found: Profile,
    conversion: Conversion,
    training: bool,
    built: bool,
) -> Iterator[str]:
    """Each way in which the model will meet what it was not trained on, as a sentence."""
    if not (signature.turns_edges or signature.node_outputs or training or built):
        yield from _of_direction(trained, found)
    if trained is None:
        return
    yield from _of_construction(trained, found)
    if built:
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
    bent = (found.phi_slope or 0) / max(trained.phi_slope or 0, _STRAIGHT)
    # The median alone jumps about where half of the edges are true and straight.
    turn_more = (found.mean_turn or 0) >= _MORE_TURN * (trained.mean_turn or 0)
    if trained.phi_slope is not None and bent > _MORE_BENT and turn_more:
        yield (
            f"its edges turn {bent:.1f} times as fast in phi as those of training, so scores may "
            "be poor. If phi is in other units, data.coordinates.phi_scale says which."
        )
    if moved := list(_moved_features(signature, trained, found, conversion)):
        more = f"; and {len(moved) - 3} more" if len(moved) > 3 else ""
        yield f"its values are unlike those of training: {'; '.join(moved[:3])}{more}"


def _of_direction(trained: Profile | None, found: Profile) -> Iterator[str]:
    share = found.inward_share
    here = "" if share is None else f" {share:.0%} of these point inwards."
    if trained is None:
        yield (
            "this run was trained by a release whose scores depend on which way each edge is "
            f"written, so they must point as the training edges did.{here} Retrain a built-in "
            "model to accept either direction."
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
    elif trained.noise_share == 0 and (found.noise_share or 0) > _SOME_NOISE:
        yield (
            f"{found.noise_share:.0%} of its hits are noise, and none was in training, as when "
            "truth chooses the hits, so scores may be poor"
        )
    if trained.build and found.build:
        theirs, ours = (dict(BuildSettings.from_saved(x)) for x in (trained.build, found.build))
        keys = [key for key in ours if theirs[key] != ours[key] and "sectors" not in key]
        changes = [f"build.{x}={ours[x]} and not {theirs[x]}" for x in keys if x != "layer_pairs"]
        changes += ["other build.layer_pairs"] * ("layer_pairs" in keys)
        if changes:
            yield f"its graphs were built unlike the training graphs, with {', '.join(changes)}"


def _moved_features(
    signature: Signature, trained: Profile, found: Profile, conversion: Conversion
) -> Iterator[str]:
    compared = [(x, trained.positions.get(x, []), found.positions.get(x, [])) for x in "rz"]
    of_frame = signature.coordinates.columns if signature.coordinates else ()
    for kind, columns, theirs, ours, skipped in (
        ("node", conversion.nodes, trained.node_features, found.node_features, of_frame),
        ("edge", conversion.edges, trained.edge_features, found.edge_features, ()),
    ):
        for at, (source, factor, old) in enumerate(zip(*columns, theirs, strict=False)):
            if at not in skipped and source < len(ours):
                new = sorted(factor * x for x in ours[source])
                compared.append((f"{kind} feature {at}", old, new))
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
        now, before = (f"from {each[1]:.4g} to {each[3]:.4g}" for each in (new, old))
        return f"is mostly {now}, and was {before}"
    return None
