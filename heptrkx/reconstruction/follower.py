"""Following one event's seeds, and making edges of their claims, by native/tracks/following.cc."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from heptrkx.data.indexing import evenly_spaced, rows_of
from heptrkx.event.detector import Detector
from heptrkx.event.hits import Hits
from heptrkx.reconstruction.hit_table import HitTable
from heptrkx.reconstruction.track_fitter import TrackFitter
from heptrkx.system import native

# The log of the chance that a crossing has a second hit, in a barrel detector.
_USUAL_OVERLAP = -1.5
_SLACKS = (0.0, 0.015, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4)  # mm
# To choose the slack, so many central seeds and as many forward ones are followed. It takes so many
# tracks.
_TRIED, _FEWEST = 150, 20
# Their median chi2 a degree of freedom from which hits are out of place, for central tracks and for
# forward ones. A field of half the strength stays below the first.
_OUT_OF_PLACE, _FORWARD_OUT_OF_PLACE = 3.0, 1.3
_SETTLED = 1.1  # to which the slack must then bring it


@dataclass(frozen=True, eq=False)
class Follower:
    """The hits are rows of a hit table. Its arrays are of the structs in heptrkx.h."""

    fitter: TrackFitter
    event: dict[str, Any]
    holders: np.ndarray
    rows: np.ndarray  # the row of the table that each of the event's hits is
    claims: tuple[np.ndarray, ...] = ()  # of each pass so far

    @classmethod
    def of(cls, hits: Hits, table: HitTable, detector: Detector, fitter: TrackFitter) -> "Follower":
        """For a table by layer, which is in the order that following needs."""
        placed, values = np.empty(len(table.rows), native.struct("placed_hit")), table.values
        r, phi = values["r"].copy(), values["phi"].copy()
        placed["x"], placed["y"] = r * np.cos(phi), r * np.sin(phi)
        placed["z"], placed["phi"] = values["z"], phi
        placed["surface"] = rows_of(detector.column("number"), fitter.layers)[table.layer]
        placed["module"] = _modules(hits)[table.rows]
        return cls._of(placed, np.arange(len(placed)), table, values, fitter, _USUAL_OVERLAP)

    @classmethod
    def of_depths(
        cls, hits: Hits, table: HitTable, fitter: TrackFitter, overlaps: float
    ) -> "Follower":
        """For a table by depth, whose frame must be the fitter's. A share of `overlaps` of the
        crossings has a second hit."""
        placed, values = np.empty(len(table.rows), native.struct("placed_hit")), table.values
        placed["x"], placed["y"], placed["z"] = values["u"], values["v"], values["w"]
        placed["phi"], placed["module"] = (
            np.arctan2(values["v"], values["u"]),
            _modules(hits)[table.rows],
        )
        placed["surface"] = fitter.surfaces_of(hits.layer[table.rows], placed)[0]
        rows = np.argsort(placed["surface"] * 8.0 + placed["phi"], kind="stable")
        return cls._of(placed.take(rows), rows, table, None, fitter, np.log(overlaps))

    @classmethod
    def _of(
        cls,
        placed: np.ndarray,
        rows: np.ndarray,
        table: HitTable,
        clusters: np.ndarray | None,
        fitter: TrackFitter,
        overlap: float,
    ) -> "Follower":
        event = {"hits": placed, "clusters": clusters, "is_copy": ~table.is_original[rows]}
        holders = np.zeros(len(placed), native.struct("holder"))
        holders["candidate"] = -1
        return cls(
            fitter, event | {"n_hits": len(placed), "slack": 0.0, "overlap": overlap}, holders, rows
        )

    @property
    def taken(self) -> np.ndarray:
        """The rows that sure candidates have taken."""
        return self.rows[self.holders["is_taken"]]

    @property
    def slack(self) -> float:
        """How far, in mm along each axis, the event's hits are taken to be out of place."""
        return self.event["slack"]

    def with_slack_for(self, seeds: np.ndarray) -> "Follower":
        """Raise the slack until the tracks of these seeds fit their hits."""
        column = native.names("claim_feature").index
        outer = self.event["hits"][seeds["hits"][:, 2]]
        is_forward = np.abs(outer["z"]) > 2.5 * np.hypot(outer["x"], outer["y"])
        halves = seeds[is_forward], seeds[~is_forward]
        seeds = np.concatenate(
            [each[evenly_spaced(len(each), _TRIED)] for each in halves], dtype=seeds.dtype
        )
        for slack in _SLACKS:
            trial = replace(self, event=self.event | {"slack": slack})
            claims = trial.followed(seeds).claims[-1]
            own = claims["features"][np.diff(claims["candidate"], prepend=-1) != 0]
            misfits = np.exp(own[:, column("track_misfit")])
            if len(own) < _FEWEST:
                break
            groups = (misfits[(own[:, column("log_cosh_eta")] > 0) == x] for x in (False, True))
            central, forward = (np.median(x if len(x) >= _FEWEST else misfits) for x in groups)
            # A weaker field raises chi2 too, but most for central tracks, which scattering rules.
            is_raised = forward > max(_FORWARD_OUT_OF_PLACE, central) or central > _OUT_OF_PLACE
            if not (max(central, forward) > _SETTLED if slack else is_raised):
                break
        return trial

    @property
    def allows_for_misplacement(self) -> bool:
        """Whether the hits are out of place, but no further than the slack can make up for."""
        return 0 < self.slack < _SLACKS[-1]

    def followed(self, seeds: np.ndarray, may_share: bool = False) -> "Follower":
        """Add the claims of the candidates that these triplets lead to."""
        holders, found = self.holders.copy(), np.zeros((), native.struct("claims"))
        number = max(
            (int(each["candidate"][-1]) + 1 for each in self.claims if len(each)), default=0
        )
        event, seeds = self.event | {"may_share": may_share}, self._outwards(seeds)
        given = event, seeds, len(seeds), number, holders, self.fitter.threads, found
        self.fitter.call("follow_seeds", *given)
        claims = None
        try:
            claims = np.empty(int(found["count"]), native.struct("claim"))
        finally:
            native.call("take_claims", found, claims)
        return replace(self, holders=holders, claims=(*self.claims, claims))

    def _outwards(self, seeds: np.ndarray) -> np.ndarray:
        """Name each seed's hits as the event does, and start it at the end nearer to the beam."""
        if self.event["clusters"] is not None:  # as in a table by layer, where both hold already
            return seeds
        placed, places, turned = self.event["hits"], np.empty_like(self.rows), seeds.copy()
        places[self.rows] = np.arange(len(places))
        hits, r = places[seeds["hits"]], np.hypot(placed["x"], placed["y"])
        turned["hits"] = np.where(r[hits[:, :1]] > r[hits[:, 2:]], hits[:, ::-1], hits)
        return turned

    def edges(self, may_share: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return [2, E] anchors and the hits that they claim, and the edges' [E, F] features."""
        claims = np.concatenate([x.view(np.uint8) for x in self.claims]).view(
            native.struct("claim")
        )
        ends, features = np.empty((len(claims), 2), np.int32), np.empty_like(claims["features"])
        count = native.call(
            "claim_edges", claims, len(claims), len(self.rows), may_share, ends, features
        )
        if count < 0:
            raise MemoryError
        return self.rows[ends[:count].T], features[:count]


def _modules(hits: Hits) -> np.ndarray:
    """One id for every hit says nothing of the modules, so then they are unknown."""
    ids = hits.module_id
    if ids is None or not (ids != ids[:1]).any():
        return np.full(len(hits), -1)
    return ids % np.iinfo(np.int32).max
