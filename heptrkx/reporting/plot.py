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
    figure: Figure

    @property
    def wide(self) -> bool:
        return len(self.figure.axes) > 1

    def png(self, notice: str) -> bytes:
        """The `notice` is drawn on it, so that it stays with a plot that is copied into a talk."""
        if notice:
            self.figure.suptitle(notice, fontsize=8, color=RED, wrap=True)
        self.figure.savefig(png := io.BytesIO(), format="png", dpi=130)
        return png.getvalue()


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
    return Plot(f"{name}.png", caption, axes.figure)
