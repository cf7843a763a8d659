"""The HTML page. It has no script and loads nothing, and all text passes through `_tag`."""

import base64
import html
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from heptrkx.reporting.plot import Plot
from heptrkx.system.text import number

log = logging.getLogger(__name__)

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.4 system-ui, sans-serif; color: #222; background: #fff; max-width: 84rem;
       margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-bottom: .4rem }
.row { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr));
       gap: .5rem 1.5rem }
figure { margin: 0 } img { width: 100% } figcaption { color: #555 }
.wide { grid-column: 1 / -1; max-width: 62rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .1rem .8rem .1rem 0; border-bottom: 1px solid #e4e4e4 }
th { font-weight: normal; color: #555; white-space: nowrap }
.note { border-left: 3px solid #e69f00; padding-left: .6rem }
</style>
"""
_MATCHINGS = {"double majority": None, "ATLAS": "atlas", "LHC": "lhc", "perfect": "perfect"}


class Page:
    def __init__(self, name: str) -> None:
        self._title = f"heptrkx run {name}"
        self.notes: list[str] = []
        self._tables: list[str] = []
        self._sections: dict[str, Sequence[Plot]] = {}
        self._pictures: dict[str, bytes] = {}

    def note(self, text: str) -> None:
        """Say what the page lacks, and why."""
        log.warning("%s", text)
        self.notes.append(text)

    def table(self, title: str, rows: Iterable[Sequence[Any]]) -> None:
        body = "".join(
            f"<tr>{_tag('th', name)}{''.join(_tag('td', number(cell)) for cell in cells)}</tr>"
            for name, *cells in rows
        )
        self._tables.append(f"<section>{_tag('h2', title)}<table>{body}</table></section>")

    def matchings(self, tracks: Mapping[str, Any]) -> None:
        rows: list[Sequence[Any]] = [("", "efficiency", "fakes", "duplicates")]
        for name, key in _MATCHINGS.items():
            for label, own in ((name, tracks), ("\N{EM SPACE}true labels", tracks["ceiling"])):
                rates = own[key] if key else own
                values = (rates[rate] for rate in ("efficiency", "fake_rate", "duplicate_rate"))
                rows.append((label, *(x if x is None else f"{x:.4f}" for x in values)))
        self.table("Tracks by matching", rows)

    def section(self, title: str, plots: Sequence[Plot], notice: str = "") -> None:
        """`notice` says what truth cuts the plots rest on."""
        if plots:
            self._sections[title] = plots
            self._pictures |= {plot.file: plot.png(notice) for plot in plots}

    def files(self) -> dict[str, bytes]:
        """By name, the page first."""
        parts = [_HEAD, _tag("title", self._title), _tag("h1", self._title)]
        parts += [f'<div class="note">{_tag("p", note)}</div>' for note in self.notes]
        parts.append(_row(self._tables))
        for title, plots in self._sections.items():
            parts += [_tag("h2", title), _row(_figure(x, self._pictures[x.file]) for x in plots)]
        return {"report.html": "\n".join(parts).encode(errors="replace")} | self._pictures


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(text)}</{name}>"


def _row(parts: Iterable[str]) -> str:
    return f'<div class="row">{"".join(parts)}</div>'


def _figure(plot: Plot, png: bytes) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    image = f'<img src="{source}" alt="{html.escape(plot.caption)}">'
    kind = ' class="wide"' if plot.wide else ""
    return f"<figure{kind}>{image}{_tag('figcaption', plot.caption)}</figure>"
