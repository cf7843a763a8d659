"""Putting other data's features into the columns and units that a run was trained on."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.excerpt import Excerpt
from heptrkx.data.geometric_features import (
    EDGE_FORMULAS,
    NODE_FORMULAS,
    Feature,
    Formula,
    agreement,
    recognise,
)
from heptrkx.data.profile import Profile
from heptrkx.data.store import paths
from heptrkx.errors import InputError
from heptrkx.event.graph import Frame, Signature

log = logging.getLogger(__name__)

_ROLES = {"node": "nodes", "edge": "edge_features"}
_AGREEMENT = 0.9  # less than recognising takes, so that the same kind of data always passes


class Columns(NamedTuple):
    """The model's column `at` is the data's column `sources[at]` times `factors[at]`."""

    sources: list[int]
    factors: list[float]

    @property
    def changed(self) -> list[int]:
        pairs = enumerate(zip(self.sources, self.factors, strict=True))
        return [at for at, pair in pairs if pair != (at, 1)]

    def of(self, rows: np.ndarray) -> np.ndarray:
        return (rows[:, self.sources] * self.factors).astype(np.float32)


class Conversion(NamedTuple):
    given: Frame | None  # the data's
    wanted: Frame | None  # the model's
    nodes: Columns
    edges: Columns

    def apply(self, dataset: Dataset) -> None:
        if self.given != self.wanted:
            text = "%s: converting its coordinates (%s) to the run's (%s)"
            log.info(text, dataset.label, self.given, self.wanted)
        if self.given != self.wanted or self.nodes.changed:
            dataset.convert(paths.NODE_FEATURES, self._node_rows)
        if self.edges.changed:
            log.info("%s: converting its edge features to the run's order and units", dataset.label)
            dataset.convert(paths.EDGE_FEATURES, self.edges.of)

    def beyond_units(self, signature: Signature) -> str | None:
        """What differs that a model does not itself put into standard units."""
        if self.nodes.changed or self.edges.changed:
            return "its features are in another order or other units than that run's"
        if self.given != self.wanted and not signature.standard_units:
            return f"its coordinates ({self.given}) are not those of that run ({self.wanted})"
        return None

    def _node_rows(self, rows: np.ndarray) -> np.ndarray:
        converted = self.nodes.of(rows)
        if self.given and self.wanted:
            converted[:, list(self.wanted.columns)] = self.wanted.features(*self.given.of(rows))
        return converted


def conversion_for(
    signature: Signature, trained: Profile | None, excerpt: Excerpt, frame: Frame | None
) -> Conversion:
    wanted = signature.coordinates
    nodes: dict[int, tuple[int, float]] = {}
    edges: dict[int, tuple[int, float]] = {}
    if frame and wanted:
        nodes = {at: (own, 1.0) for at, own in zip(wanted.columns, frame.columns, strict=True)}
    if frame and trained:
        at = frame.of(excerpt.nodes)
        _match("node", trained.node_formulas, NODE_FORMULAS, excerpt.nodes, at, nodes)
    if frame and trained and signature.edge_features:
        ends = excerpt.end_positions(frame)
        _match("edge", trained.edge_formulas, EDGE_FORMULAS, excerpt.edge_features, ends, edges)
    columns = _columns(nodes, signature.node_features), _columns(edges, signature.edge_features)
    return Conversion(frame, wanted, *columns)


def _match(
    kind: str,
    trained: Sequence[Feature],
    formulas: Mapping[str, Formula],
    features: np.ndarray,
    positions: np.ndarray,
    found: dict[int, tuple[int, float]],
) -> None:
    """Add to `found` the source and the factor of each feature whose meaning the run knows."""
    for column, name, scale in trained if len(features) else ():
        taken = {source for source, _ in found.values()}
        free = [at for at in dict.fromkeys([column, *range(features.shape[1])]) if at not in taken]
        expected = scale * formulas[name](positions)
        if same := [at for at in free if agreement(features[:, at], expected, name) >= _AGREEMENT]:
            found[column] = same[0], 1.0
        elif scaled := recognise(features, free, {name: formulas[name]}, positions):
            found[column] = scaled[0].column, scale / scaled[0].scale
        else:
            raise InputError(
                f"in training {kind} feature {column} was {name}, but none of these graphs' is "
                f"that for their hits. If their files hold it in another array, name them all: "
                f"--set 'data.attributes.{_ROLES[kind]}=[NAME, ...]'"
            )


def _columns(found: Mapping[int, tuple[int, float]], width: int) -> Columns:
    """Features of no known meaning keep their order."""
    left = iter(sorted(set(range(width)) - {source for source, _ in found.values()}))
    pairs = [found[at] if at in found else (next(left), 1.0) for at in range(width)]
    return Columns([source for source, _ in pairs], [factor for _, factor in pairs])
