"""What a dataset is like, in a few figures that a run keeps and holds other data against."""

import dataclasses
from typing import Any

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.excerpt import Excerpt
from heptrkx.data.geometric_features import EDGE_FORMULAS, NODE_FORMULAS, Feature, recognise
from heptrkx.event.geometry import Geometry, wrap
from heptrkx.event.graph import NOISE, Coordinates, Frame

Quantiles = list[float]  # the least value, 1%, the median, 99% and the greatest; or empty

_COLUMNS = 64  # the first so many features are described
_WHOLE_ROWS = 2_000_000  # most nodes or edges of a graph that is read whole for a figure
_EXPECTED_CROSSINGS = 8  # of phi = ±pi; that none occurs is then a chance of 1 in 3,000
STRETCHED_PHI = (
    "phi fills the circle in its graphs, yet no edge crosses phi = ±pi. Files that were cut into n "
    "sectors in phi look so, since they scale phi by pi / n and do not record it"
)
STRETCHED_PHI_REMEDY = "For 8 sectors: --set data.coordinates.phi_scale=0.3927"


@dataclasses.dataclass(frozen=True)
class Profile:
    node_features: list[Quantiles]
    edge_features: list[Quantiles]
    edges_per_node: Quantiles  # over the graphs
    repeated_share: float  # of the edges: those that join a pair of hits a second time
    origins: list[dict[str, Any]]  # the settings that we built or simulated the graphs with
    lowest_pt: float | None  # of a hit's particle, where that is known for every hit
    noise_share: float | None  # of the hits, where they have particle ids
    # Only with coordinates:
    positions: dict[str, Quantiles] = dataclasses.field(default_factory=dict)  # r, phi and z
    inward_share: float | None = None
    phi_slope: float | None = None  # the median |dphi / dr| of an edge
    mean_turn: float | None = None  # the mean |dphi| of an edge, which earlier releases lack
    phi_is_stretched: bool = False
    node_formulas: list[Feature] = dataclasses.field(default_factory=list)
    edge_formulas: list[Feature] = dataclasses.field(default_factory=list)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Profile":
        formulas: dict[str, Any] = {
            key: [Feature(*x) for x in saved[key]] for key in ("node_formulas", "edge_formulas")
        }
        return cls(**saved | formulas)

    @property
    def build(self) -> dict[str, Any] | None:
        """The `build` settings that made all the graphs, if we know them."""
        return self.origins[0].get("build") if len(self.origins) == 1 else None

    @property
    def geometry(self) -> Geometry | None:
        """That which `build.method=learned` fitted and built all the graphs in."""
        saved = self.origins[0].get("geometry") if len(self.origins) == 1 else None
        return Geometry.from_json(saved) if saved else None

    @property
    def truth_pt_cut(self) -> float | None:
        """In GeV, where truth chose the hits."""
        return _truth_pt_cut(self.origins, self.lowest_pt)

    def unknown_edge_features(self, count: int) -> list[int]:
        """Of the first `count`, those that vary and follow no formula."""
        known = {feature.column for feature in self.edge_formulas}
        constant = {at for at, own in enumerate(self.edge_features) if len(set(own)) < 2}
        return sorted(set(range(count)) - known - constant)


def profile_of(dataset: Dataset, excerpt: Excerpt, frame: Frame | None) -> Profile:
    filled = dataset.n_nodes > 0
    origins = [store.origin for store in dataset.stores]
    small = [
        at
        for at in excerpt.graph_ids
        if max(dataset.n_edges[at], dataset.n_nodes[at]) <= _WHOLE_ROWS
    ]
    profile = Profile(
        node_features=[_quantiles(column) for column in excerpt.nodes.T[:_COLUMNS]],
        edge_features=[_quantiles(column) for column in excerpt.edge_features.T[:_COLUMNS]],
        edges_per_node=_quantiles(dataset.n_edges[filled] / dataset.n_nodes[filled]),
        repeated_share=_repeated_share(dataset, small[0]) if small else 0.0,
        origins=[own for at, own in enumerate(origins) if own not in origins[:at]],
        lowest_pt=_lowest_pt(dataset, small[:2]),
        noise_share=_noise_share(dataset, small[:2]),
    )
    return _with_geometry(profile, excerpt, frame) if frame else profile


def truth_pt_cut_of(dataset: Dataset) -> float | None:
    """As its profile would have it, from its first graphs alone."""
    small = np.flatnonzero(np.maximum(dataset.n_edges, dataset.n_nodes) <= _WHOLE_ROWS)
    lowest_pt = _lowest_pt(dataset, small[:2].tolist())
    return _truth_pt_cut([store.origin for store in dataset.stores], lowest_pt)


def _truth_pt_cut(origins: list[dict[str, Any]], lowest_pt: float | None) -> float | None:
    if all(origin.get("build") for origin in origins):
        return max((origin["build"]["pt_min"] or 0 for origin in origins), default=0) or None
    return lowest_pt if lowest_pt and lowest_pt > 0.3 else None


def positions_of(excerpt: Excerpt, frame: Frame) -> dict[str, Quantiles]:
    return dict(zip(("r", "phi", "z"), map(_quantiles, frame.of(excerpt.nodes)), strict=True))


def _with_geometry(profile: Profile, excerpt: Excerpt, frame: Frame) -> Profile:
    at, ends = frame.of(excerpt.nodes), excerpt.end_positions(frame)
    others = [x for x in range(min(excerpt.nodes.shape[1], _COLUMNS)) if x not in frame.columns]
    edge_columns = range(min(excerpt.edge_features.shape[1], _COLUMNS))
    dr, slopes = EDGE_FORMULAS["dr"](ends), np.abs(EDGE_FORMULAS["phi slope"](ends))
    return dataclasses.replace(
        profile,
        positions=positions_of(excerpt, frame),
        inward_share=float((dr < 0).mean()) if len(dr) else None,
        phi_slope=float(np.median(slopes)) if len(dr) else None,
        mean_turn=float(np.abs(EDGE_FORMULAS["dphi"](ends)).mean()) if len(dr) else None,
        phi_is_stretched=isinstance(frame, Coordinates) and _is_stretched(ends[1], excerpt),
        node_formulas=recognise(excerpt.nodes, others, NODE_FORMULAS, at),
        edge_formulas=recognise(excerpt.edge_features, edge_columns, EDGE_FORMULAS, ends),
    )


def _is_stretched(phi: np.ndarray, excerpt: Excerpt) -> bool:
    """`phi` is [2, e]. A whole circle has edges across its seam, in step with their length."""
    owners = excerpt.graph_of_edge
    full = [x for x in np.unique(owners) if np.ptp(phi[:, owners == x]) > 1.7 * np.pi]
    steps = np.diff(phi[:, np.isin(owners, full)], axis=0)
    expected = np.abs(wrap(steps)).sum() / (2 * np.pi)
    return bool(expected >= _EXPECTED_CROSSINGS and not (np.abs(steps) > np.pi).any())


def _quantiles(values: np.ndarray) -> Quantiles:
    return np.quantile(values, [0, 0.01, 0.5, 0.99, 1]).tolist() if len(values) else []


def _repeated_share(dataset: Dataset, graph_id: int) -> float:
    low, high = np.sort(dataset.ends(graph_id), axis=0)
    pairs = np.sort(low.astype(np.int64) << 32 | high)
    return float((np.diff(pairs) == 0).sum() / max(len(pairs), 1))


def _lowest_pt(dataset: Dataset, graph_ids: list[int]) -> float | None:
    known = [pt for at in graph_ids if (pt := dataset.hit_pt(at)) is not None and len(pt)]
    return float(np.nan_to_num(np.concatenate(known)).min()) if known else None


def _noise_share(dataset: Dataset, graph_ids: list[int]) -> float | None:
    columns = (dataset.column("nodes", "particle_id", at) for at in graph_ids)
    known = [ids for ids in columns if ids is not None and len(ids)]
    return float((np.concatenate(known) == NOISE).mean()) if known else None
