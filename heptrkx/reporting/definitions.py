"""What the figures on a page mean."""

from collections.abc import Iterator, Mapping
from typing import Any

TRUE_LABELS = "true labels", "what the same graphs and track builder give with a perfect network"
_FAKES = {
    "unmatched": "match no particle",
    "impure": "do not have over half of their hits from one particle",
}


def definitions(metrics: Mapping[str, Any], on_nodes: bool) -> Iterator[tuple[str, str]]:
    if "accuracy" in metrics:
        yield "accuracy", "the share of the nodes whose likeliest class is their own"
    if metrics.get("auc") is not None:
        kind, wanted = ("node", "nodes of class 1") if on_nodes else ("edge", "true edges")
        yield f"{kind} efficiency", f"the share of the {wanted} that score above 0.5"
        yield f"{kind} purity", f"the share of all that score above 0.5 which are {wanted}"
    if not (tracks := metrics.get("tracks")):
        return
    given = tracks["definitions"]
    counted = "tracks" if given["scored"] == "all" else "tracks of the counted particles"
    yield "a match", "a track and a particle share over half of the hits of each"
    yield "track efficiency", "the share of the counted particles that a track matches"
    yield "fake rate", f"the share of the {counted} that {_FAKES[given['fake']]}"
    yield "duplicate rate", f"the share of the {counted} whose particle has a better track"
