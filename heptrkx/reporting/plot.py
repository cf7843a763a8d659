"""A drawn plot. Names that come from files go in its caption, which is text, and never in it."""

import io
from typing import Any, NamedTuple

from matplotlib.figure import Figure

BLUE, ORANGE, GREY, RED = "#0072b2", "#e69f00", "#999999", "#cc3311"  # apart for any eyes
NAMES = {"loss", "validation", "event_sizes", "time", "scores", "roc", "cut", "event"}
NAMES |= {"tracks_pt", "tracks_eta", "tracks_size"}


class Plot(NamedTuple):
    file: str
    caption: str
    png: bytes
    wide: bool


def panels(count: int = 1, height: float = 3.6) -> Any:
    """Axes side by side, or one alone."""
    figure = Figure((5.2 * count, height), layout="constrained")
    axes = figure.subplots(1, count)
    for each in figure.axes:
        each.grid(alpha=0.25)
        each.spines[["top", "right"]].set_visible(False)
    return axes


def finish(axes: Any, name: str, caption: str) -> Plot:
    assert name in NAMES
    figure, png = axes.figure, io.BytesIO()
    figure.savefig(png, format="png", dpi=130)
    return Plot(f"{name}.png", caption, png.getvalue(), len(figure.axes) > 1)
