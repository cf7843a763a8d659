"""What `Model.tracks` returns."""

from typing import TYPE_CHECKING

import numpy as np

from heptrkx.data.track_files import track_table
from heptrkx.event.tracks import Tracks

if TYPE_CHECKING:
    import pandas


class EventTracks:
    """The fitted tracks of one event. Its arrays have a row for each of the N hits that were given.

    Attributes:
        track_id: [N] each hit's track from 1, or 0 for none.
        residuals: [N, 2] in mm, the hit less its fitted track: around the beam, and along z in a
            barrel or outwards on a disk. They are NaN for a hit that is on no fitted track.
        is_outlier: [N] whether the fit has left the hit out.
        field: the magnetic field that was assumed, in words.
    """

    def __init__(self, tracks: Tracks, placed: np.ndarray, event_id: int, field: str) -> None:
        self._tracks, self._event_id, self.field = tracks, event_id, field
        rows, of_hits = np.flatnonzero(placed)[tracks.hits], tracks.hit_columns
        self.track_id = np.zeros(len(placed), np.int32)
        self.residuals, self.is_outlier = np.full((len(placed), 2), np.nan), np.zeros_like(placed)
        self.track_id[placed], self.is_outlier[rows] = tracks.track_id, of_hits["is_outlier"]
        self.residuals[rows] = np.stack([of_hits["residual_u"], of_hits["residual_v"]], axis=1)

    def __len__(self) -> int:
        return len(self._tracks)

    def __repr__(self) -> str:
        return f"<{len(self):,} tracks of {len(self.track_id):,} hits; field: {self.field}>"

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a row for each track, with the columns that `reconstruct --tracks` writes."""
        import pandas

        return pandas.DataFrame(track_table(self._event_id, self._tracks))
