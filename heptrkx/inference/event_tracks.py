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
        track_id: [N] each hit's track from 1, or 0 for none. A shared hit has its first.
        residuals: [N, 2] in mm, the hit less its fitted track: around the beam, and along z in a
            barrel or outwards on a disk. They are NaN for a hit that is on no fitted track.
        is_outlier: [N] whether the fit has left the hit out.
        field: the magnetic field that was assumed, in words.
    """

    def __init__(
        self, tracks: Tracks, hit_id: np.ndarray, row_hits: np.ndarray, event_id: int, field: str
    ) -> None:
        self._tracks, self._hit_id, self._event_id, self.field = tracks, hit_id, event_id, field
        entry = np.full(tracks.n_hits + 1, len(tracks.hits))  # of each hit in its first track
        np.minimum.at(entry, tracks.hits, np.arange(len(tracks.hits)))

        def of_rows(values: np.ndarray, otherwise: float) -> np.ndarray:
            return np.append(values, otherwise).astype(values.dtype)[entry[row_hits]]

        self.track_id = of_rows(tracks.track_rows.astype(np.int32) + 1, 0)
        residuals = (tracks.hit_columns[f"residual_{axis}"] for axis in "uv")
        self.residuals = np.column_stack([of_rows(each, np.nan) for each in residuals])
        self.is_outlier = of_rows(tracks.hit_columns["is_outlier"], False)

    def __len__(self) -> int:
        return len(self._tracks)

    def __repr__(self) -> str:
        return f"<{len(self):,} tracks of {len(self.track_id):,} hits; field: {self.field}>"

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a row for each track, with the columns that `reconstruct --tracks` writes."""
        import pandas

        return pandas.DataFrame(track_table(self._event_id, self._tracks))

    def hits_to_pandas(self) -> "pandas.DataFrame":
        """Return `hit_id` and `track_id`, with a row for each track of a hit that tracks share."""
        import pandas

        rows, track_id = self._tracks.rows_by_hit()
        return pandas.DataFrame({"hit_id": self._hit_id[rows], "track_id": track_id})
