"""Reading columns of numbers from a CSV file as people and spreadsheets save it, in chunks."""

import csv
import io
import itertools
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import webencodings

from heptrkx.data.formats import containers
from heptrkx.data.hits.columns import Wanted, locate, tidy_name
from heptrkx.data.hits.csv_cells import cells_of, numbers_of
from heptrkx.errors import InputError, about, cause_of
from heptrkx.graph import MAX_NODES

_DELIMITERS = ",;\t| "
_CHUNK = 1 << 21  # characters
_LONGEST_LINE = 100_000
_HEADER_WITHIN = 50  # lines; titles and comments may come first
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)


class _Layout(NamedTuple):
    start: int  # lines before the first row
    delimiter: str
    names: list[str]  # empty strings where the table has no header


def read_table(
    path: Path,
    required: Mapping[str, type],
    optional: Mapping[str, type] | None = None,
    remedy: str = "",
) -> dict[str, np.ndarray]:
    """All of a table of one event. Each column has the type that the mappings give it."""
    chunks, rows = [], 0
    for chunk in csv_chunks(path, Wanted({**required, **(optional or {})}, required, {}, remedy)):
        chunks.append(chunk)
        if (rows := rows + len(next(iter(chunk.values())))) > MAX_NODES:
            raise InputError(f"{path}: has more than the limit of {MAX_NODES:,} rows")
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def csv_chunks(path: Path, wanted: Wanted) -> Iterator[dict[str, np.ndarray]]:
    """At least one, which may have no rows."""
    with about(path):
        try:
            with containers.opened(path) as file:
                yield from _parse(_texts(file), wanted)
        except (EOFError, zlib.error) as error:
            raise InputError(f"the file is damaged or truncated ({error})") from None
        except OSError as error:
            raise InputError(f"cannot read it: {cause_of(error)}") from None


def _texts(file: IO[bytes]) -> Iterator[str]:
    """Runs of whole lines."""
    # Numbers and our column names are ASCII, so any other encoding differs only in ignored text.
    encoding = webencodings.decode(file.read(3), "utf-8")[1].codec_info.name
    file.seek(0)
    stream = io.TextIOWrapper(file, encoding, errors="replace")
    while text := stream.read(_CHUNK):
        text += (rest := stream.readline(_LONGEST_LINE))
        if len(rest) == _LONGEST_LINE:
            raise InputError(f"has a line of more than {_LONGEST_LINE:,} characters")
        for _ in range(_HEADER_WITHIN):  # a quoted cell may go on in the next lines
            if text.count('"') % 2:
                text += stream.readline(_LONGEST_LINE)
            else:
                break
        if "\0" in text:
            raise InputError("is not text: it holds NUL bytes")
        yield text.removeprefix("\N{BYTE ORDER MARK}").rstrip("\x1a")


def _parse(texts: Iterator[str], wanted: Wanted) -> Iterator[dict[str, np.ndarray]]:
    first = next(texts, "")
    if not first.strip():
        raise InputError("is empty")
    start, delimiter, names = _layout(first.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN], wanted)
    places, line = locate(wanted, names), start + 1
    for text in itertools.chain(["".join(first.split("\n", start)[start:])], texts):
        rows = _single_spaced(text) if delimiter == " " else text
        cells = cells_of(rows, "\t" if delimiter == " " else delimiter, len(names), line)
        yield {
            key: numbers_of(cells[at], key, wanted.kinds[key], decimal_comma=delimiter != ",")
            for key, at in places.items()
        }
        line += text.count("\n")


def _layout(lines: Sequence[str], wanted: Wanted) -> _Layout:
    """The header is the line with most of the wanted names. Columns that all go by position need
    none, and then the first row is the first line that is mostly numbers."""
    rows = [(at, d, _cells(line, d)) for at, line in enumerate(lines) for d in _DELIMITERS]
    headers = [_Layout(at + 1, d, list(map(tidy_name, cells))) for at, d, cells in rows]
    named = wanted.names({*wanted.required, *wanted.given})
    best = max(headers, key=lambda header: len(named & set(header.names)))
    if named & set(best.names):
        return best
    return _layout_by_numbers(rows) or max(headers, key=_width)


def _layout_by_numbers(rows: Sequence[tuple[int, str, list[str]]]) -> _Layout | None:
    # A comma comes after the others, since it may be a decimal mark between those.
    for delimiter in ";\t|, ":
        own = [(at, cells) for at, d, cells in rows if d == delimiter and any(cells)]
        for place, (at, cells) in enumerate(own):
            numbers = sum(bool(_NUMBER.fullmatch(cell.strip())) for cell in cells)
            if numbers > 1 and 2 * numbers >= sum(map(bool, cells)):
                above = own[place - 1][1] if place else []
                names = (
                    list(map(tidy_name, above)) if len(above) == len(cells) else [""] * len(cells)
                )
                return _Layout(at, delimiter, names)
    return None


def _width(header: _Layout) -> int:
    return 0 if header.delimiter == " " else len(header.names)


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.lstrip("#").split()
    return next(csv.reader([line[:_LONGEST_LINE]], delimiter=delimiter, skipinitialspace=True), [])


def _single_spaced(text: str) -> str:
    """Cells that runs of spaces keep apart, with one tab between them."""
    return "\n".join("\t".join(line.split()) for line in text.split("\n"))
