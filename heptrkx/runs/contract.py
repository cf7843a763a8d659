"""What a run's input was, and the one check of any other data against that.

The check converts what it can convert exactly, refuses what cannot be right, and warns of a shift.
"""

import dataclasses
import logging
from typing import Any

from heptrkx.data.dataset import Dataset
from heptrkx.data.excerpt import Excerpt, excerpt_of
from heptrkx.data.frames import find_frame, is_plausible
from heptrkx.data.profile import Profile, profile_of
from heptrkx.errors import InputError, about
from heptrkx.event.geometry import Geometry
from heptrkx.event.graph import Frame, Signature, frame_from
from heptrkx.runs.conversion import Conversion, conversion_for
from heptrkx.runs.coordinate_check import check_coordinates
from heptrkx.runs.shifts import shifts
from heptrkx.settings.data import DataSettings

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Contract:
    signature: Signature
    declared: Frame | None  # by the training files
    stated: Frame | None  # as in a FoundFrame
    profile: Profile | None  # None in a run of format 1

    def admit(
        self, dataset: Dataset, settings: DataSettings, insisted: bool = False, built: bool = False
    ) -> None:
        """Make `dataset` read as the training data did, or refuse it.

        Args:
            insisted: whether the user has said what this data's coordinates are, so that
                `settings` are not just the run's own.
            built: whether the run has built these graphs itself. Their sizes and features then
                follow the pile-up and the noise, and only their scores tell if that does harm.
        """
        self._check_widths(dataset)
        excerpt = excerpt_of(dataset)
        frame = self._frame_of(dataset, excerpt, settings, insisted)
        self._compare(dataset, excerpt, frame, insisted, built=built).apply(dataset)

    def admit_for_fine_tuning(self, dataset: Dataset, own: "Contract", insisted: bool) -> None:
        """The same for the data of a new run with the contract `own`, which cannot be converted,
        since that run must be able to resume without this one."""
        self._check_widths(dataset)
        frame = own.signature.coordinates
        conversion = self._compare(dataset, excerpt_of(dataset), frame, insisted, training=True)
        if problem := conversion.beyond_units(self.signature):
            raise InputError(f"{dataset.label}: {problem}")

    def warn_of_direction(self) -> None:
        """Where an edge's own features defeat a model that turns every edge outwards."""
        unknown = self.profile and self.profile.unknown_edge_features(self.signature.edge_features)
        if self.signature.turns_edges and unknown:
            log.warning(
                "edge feature(s) %s follow no known formula of the hits' positions, so they "
                "are used as written. If they change when an edge is written the other way "
                "round, its score does too.",
                ", ".join(map(str, unknown)),
            )

    def _compare(
        self,
        dataset: Dataset,
        excerpt: Excerpt,
        frame: Frame | None,
        insisted: bool,
        training: bool = False,
        built: bool = False,
    ) -> Conversion:
        profile = profile_of(dataset, excerpt, frame)
        with about(dataset.label):
            if frame:
                check_coordinates(self.profile, profile, frame, excerpt, dataset.names[0], insisted)
            conversion = conversion_for(self.signature, self.profile, excerpt, frame)
        for shift in shifts(self.signature, self.profile, profile, conversion, training, built):
            log.warning("%s: %s", dataset.label, shift)
        return conversion

    def _check_widths(self, dataset: Dataset) -> None:
        """Edge features that the model has no use for do no harm."""
        signature = self.signature
        for what, role, found, needed in (
            ("node", "nodes", dataset.node_features, signature.node_features),
            ("edge", "edge_features", dataset.edge_features, signature.edge_features),
        ):
            if needed and found != needed:
                raise InputError(
                    f"{dataset.label}: {dataset.names[0]} has {found} {what} features, but the "
                    f"training graphs have {needed}. If its files hold them in other arrays, "
                    f"name those: --set 'data.attributes.{role}=[NAME, ...]'"
                )

    def _frame_of(
        self, dataset: Dataset, excerpt: Excerpt, settings: DataSettings, insisted: bool
    ) -> Frame | None:
        used = self.signature.coordinates
        if used is None:
            return None
        if not insisted:
            # Files that say what the training files said are read as those were.
            alike = dataset.coordinates is None or (
                dataset.coordinates == self.declared and used == self.stated
            )
            if alike and is_plausible(used, excerpt.nodes):
                return used
            settings = DataSettings(node_features=settings.node_features)
        return find_frame(dataset, excerpt, settings).frame or used

    def to_json(self) -> dict[str, Any]:
        signature = self.signature
        frames = {
            "coordinates": signature.coordinates,
            "data_coordinates": self.declared,
            "stated_coordinates": self.stated,
            "profile": self.profile,
            "geometry": signature.geometry,
        }
        return {
            "node_features": signature.node_features,
            "edge_features": signature.edge_features,
            "standard_units": signature.standard_units,
            "turns_edges": signature.turns_edges,
            "odd_edge_features": signature.odd_edge_features,
            "truth_pt_cut": self.profile and self.profile.truth_pt_cut,
            **{key: value and dataclasses.asdict(value) for key, value in frames.items()},
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any], node_outputs: int) -> "Contract":
        """Format 1 has only the widths, `coordinates` and `data_coordinates`."""
        signature = Signature(
            saved["node_features"],
            saved["edge_features"],
            frame_from(saved["coordinates"]),
            node_outputs,
            saved.get("standard_units", False),
            saved.get("turns_edges", False),
            tuple(saved.get("odd_edge_features", ())),
            Geometry.from_json(saved["geometry"]) if saved.get("geometry") else None,
        )
        stated = frame_from(saved.get("stated_coordinates", saved["coordinates"]))
        profile = Profile.from_json(saved["profile"]) if saved.get("profile") else None
        return cls(signature, frame_from(saved["data_coordinates"]), stated, profile)
