"""A drawn plot, in the field's style, and the files that it becomes."""

import csv
import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import mplhep
from matplotlib.figure import Figure

BLUE, ORANGE, GREY, RED = "#0072b2", "#e69f00", "#999999", "#cc3311"  # apart for any eyes
COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", RED, "#56b4e9", "#000000", GREY)
MARKERS = "osD^v<>P"
STEPS = (1, 2, 5, 10)  # between ticks
SUFFIXES = (".png", ".pdf", ".csv")
_STYLE = mplhep.style.ATLAS | {
    "font.family": ["TeX Gyre Heros", "DejaVu Sans"],
    "font.size": 12,
    "axes.labelsize": 14,
    "axes.labelpad": 5,
    "axes.autolimit_mode": "data",
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
    "axes.xmargin": 0.03,
    "axes.unicode_minus": True,
    "legend.borderpad": 0.3,
    "legend.fontsize": 11,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "pdf.fonttype": 3,
    **{f"{x}tick.{k}": v for x in "xy" for k, v in (("major.size", 7), ("minor.size", 3.5))},
    **{f"{x}tick.labelsize": 12 for x in "xy"},
}
_WIDTH, _LETTERS = 5.4, 74  # of a panel in inches, and of a line of the label above it
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


class Plot(NamedTuple):
    name: str
    caption: str
    figure: Figure
    rows: Sequence[Sequence[Any]]  # its numbers, under a header

    @property
    def wide(self) -> bool:
        return len(self.figure.axes) > 1

    def rendered(self, label: Sequence[str]) -> tuple[str, dict[str, bytes]]:
        """As SVG, and its files. The `label` is drawn on it, to stay with it in a talk."""
        width = _LETTERS * len(self.figure.axes)
        lines = [part for line in label for part in textwrap.wrap(plain(line), width)]
        self.figure.suptitle("\n".join(lines), x=0.02, ha="left", fontsize=9.5, color="#444444")
        files = {f"{self.name}.png": self._saved("png", dpi=200)}
        self.figure.set_layout_engine("none")  # it is laid out now
        files[f"{self.name}.pdf"] = self._saved("pdf", metadata={"CreationDate": None})
        files[f"{self.name}.csv"] = as_csv(self.rows)
        with matplotlib.rc_context({"svg.hashsalt": self.name}):  # ids that no other plot has
            svg = self._saved("svg", metadata=_NO_METADATA).decode(errors="replace")
        return svg[svg.index("<svg") :], files

    def _saved(self, kind: str, **options: Any) -> bytes:
        self.figure.savefig(file := io.BytesIO(), format=kind, **options)
        return file.getvalue()


@contextmanager
def style() -> Iterator[None]:
    """Around both drawing and saving."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page has such names as text
        yield


def panels(count: int = 1, height: float = 4.4) -> Any:
    """Axes side by side, or one alone."""
    return Figure((_WIDTH * count, height), layout="constrained").subplots(1, count)


def plain(text: str) -> str:
    """A user's text, which Matplotlib must not read as a formula or as a label to leave out."""
    printable = "".join(letter if letter.isprintable() else "?" for letter in text)
    return printable.replace("$", r"\$").lstrip("_")


def as_csv(rows: Sequence[Sequence[Any]]) -> bytes:
    def cell(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value  # to a spreadsheet

    csv.writer(text := io.StringIO()).writerows([cell(value) for value in row] for row in rows)
    return text.getvalue().encode(errors="replace")
