"""The hits of one event, without any truth."""

from dataclasses import dataclass, replace

import numpy as np

NO_LAYER = -1  # the layer of every hit of an event whose files give none


@dataclass(frozen=True, eq=False)
class Hits:
    r: np.ndarray  # [N] mm from the z axis
    phi: np.ndarray  # [N] radians, in [-pi, pi]
    z: np.ndarray  # [N] mm
    layer: np.ndarray  # [N] one number for each pair of volume id and layer id
    hit_id: np.ndarray  # [N]
    module_id: np.ndarray | None = None  # [N]
    clusters: np.ndarray | None = None  # [N, 3] width, length and charge; zeros where unknown
    name: str = ""  # of the event
    unplaced: int = 0  # hits of its file that were left out, since they have no position
    features: np.ndarray | None = None  # [N, F] the columns of data.hit_features

    def __len__(self) -> int:
        return len(self.r)

    @property
    def position(self) -> np.ndarray:
        """[3, N] r, phi and z."""
        return np.stack([self.r, self.phi, self.z])

    @property
    def has_layers(self) -> bool:
        return not (self.layer == NO_LAYER).any()

    def take(self, rows: np.ndarray) -> "Hits":
        """Select hits by their rows, or by a mask."""
        arrays = {name: x[rows] for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        return replace(self, **arrays)
