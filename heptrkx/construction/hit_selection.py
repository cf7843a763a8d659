"""Which of an event's hits become nodes."""

import numpy as np

from heptrkx.construction.segments import crossings
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.errors import InputError


def select_hits(event: RawEvent, layers: np.ndarray, pt_min: float | None) -> RawEvent:
    """Hits on `layers`. With `pt_min`, only the first on each layer of particles above it."""
    keep = np.isin(event.hits.layer, layers)
    if pt_min is not None:
        if event.particles is None or "pt" not in event.particles:
            raise InputError(
                f"build.pt_min needs truth with momenta, and {event.name} has none. "
                "To keep all hits: --set build.pt_min=null"
            )
        particle = event.particle_rows()
        hard = np.append(event.particles["pt"] >= pt_min, False)[particle]
        rows, starts = crossings(
            event.hits, np.where(keep & hard, particle, -1), event.particles["vz"]
        )
        keep = np.isin(np.arange(len(keep)), rows[starts])
    return event.take(keep)
