"""Where each hit is, for the builders that allow for modules which overlap."""

from typing import NamedTuple

import numpy as np


class Sensors(NamedTuple):
    position: np.ndarray  # [3, N] r, phi and z
    layer: np.ndarray | None  # [N]
    module: np.ndarray | None  # [N]
    depth: np.ndarray | None = None  # [N] in a fitted geometry; otherwise r stands for it

    def take(self, rows: np.ndarray) -> "Sensors":
        others = (None if each is None else each[rows] for each in self[1:])
        return Sensors(self.position[:, rows], *others)
