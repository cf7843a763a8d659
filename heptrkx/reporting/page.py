"""The HTML page. It has no script and loads nothing, and all text passes through `_tag`."""

import html
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from heptrkx.reporting.plot import SUFFIXES, Plot
from heptrkx.system.atomic import writing
from heptrkx.system.launch import detect
from heptrkx.system.text import number

log = logging.getLogger(__name__)

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.4 system-ui, sans-serif; color: #222; background: #fff; max-width: 84rem;
       margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem; overflow-wrap: anywhere } h2 { margin: 1.4rem 0 .4rem; font-size: 1.2rem }
.row { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr));
       gap: 1rem 1.5rem }
figure { margin: 0 } svg { width: 100%; height: auto; display: block }
figcaption { color: #555; font-size: .9rem } a { color: #0072b2 }
.wide { grid-column: 1 / -1 }
@media (min-width: 80rem) { figure.wide { grid-column: span 2 } }
section { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
.wide table { width: auto; min-width: min(40rem, 100%) }
.wide td { padding-right: 1.8rem; min-width: 8.5rem }
th, td { text-align: left; vertical-align: top; padding: .15rem .8rem .15rem 0;
         border-bottom: 1px solid #e4e4e4 }
th { font-weight: normal; color: #555 } thead th { font-weight: 600; color: #222 }
.pairs td { overflow-wrap: anywhere } .pairs th { width: 38% }
.note { border-left: 3px solid #e69f00; padding-left: .6rem }
@media (max-width: 40rem) {
  table { font-size: .82rem } th, td, .wide td { padding-right: .45rem; min-width: 0 }
}
</style>
"""


class Page:
    def __init__(self, title: str) -> None:
        self._title = title
        self.notes: list[str] = []
        self._tables: list[str] = []
        self._sections: list[str] = []
        self._files: dict[str, bytes] = {}

    def note(self, text: str) -> None:
        """Say what the page lacks, and why."""
        if text not in self.notes:
            log.warning("%s", text)
            self.notes.append(text)

    def table(
        self,
        title: str,
        rows: Iterable[Sequence[Any]],
        header: Sequence[str] = (),
        wide: bool = False,
        remark: str = "",
    ) -> None:
        head = f"<thead><tr>{''.join(_tag('th', x) for x in header)}</tr></thead>" if header else ""
        body = "".join(
            f"<tr>{_tag('th', name)}{''.join(_tag('td', number(cell)) for cell in cells)}</tr>"
            for name, *cells in rows
        )
        kind, below = "wide" if wide else "" if header else "pairs", remark and _tag("p", remark)
        parts = _tag("h2", title), f"<table>{head}{body}</table>", below
        self._tables.append(f'<section class="{kind}">{"".join(parts)}</section>')

    def section(self, title: str, plots: Iterable[Plot], label: Sequence[str]) -> None:
        """`label` says what data and cuts the plots rest on."""
        figures = []
        for plot in plots:
            svg, files = plot.rendered(label)
            self._files |= files
            figures.append(_figure(plot, svg))
        if figures:
            self._sections += [_tag("h2", title), _row(figures)]

    def attach(self, files: Mapping[str, bytes]) -> None:
        self._files |= files

    def write(self, path: Path, every_plot: Iterable[str]) -> dict[str, Any]:
        """With its files beside it. `every_plot` names those that an earlier page may have left."""
        parts = [_HEAD, _tag("title", self._title), _tag("h1", self._title)]
        parts += [f'<div class="note">{_tag("p", note)}</div>' for note in self.notes]
        text = "\n".join([*parts, _row(self._tables), *self._sections])
        if detect().rank == 0:
            for name, content in {path.name: text.encode(errors="replace"), **self._files}.items():
                with writing(path.with_name(name)) as file:
                    file.write(content)
            for stale in {x + suffix for x in every_plot for suffix in SUFFIXES} - {*self._files}:
                path.with_name(stale).unlink(missing_ok=True)
        kinds = zip(("plots", "pdfs", "tables"), SUFFIXES, strict=True)
        written = {
            key: [str(path.with_name(name)) for name in self._files if name.endswith(suffix)]
            for key, suffix in kinds
        }
        return {"page": str(path), **written, "notes": self.notes}


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(text)}</{name}>"


def _row(parts: Iterable[str]) -> str:
    return f'<div class="row">{"".join(parts)}</div>'


def _figure(plot: Plot, svg: str) -> str:
    links = (f'<a href="{plot.name}{suffix}">{suffix[1:].upper()}</a>' for suffix in SUFFIXES)
    caption = f"<figcaption>{html.escape(plot.caption)} {'&nbsp;'.join(links)}</figcaption>"
    kind = ' class="wide"' if plot.wide else ""
    return f"<figure{kind}>{svg}{caption}</figure>"
