"""Reading named columns of numbers from a CSV file as people and spreadsheets save it."""

import csv
import io
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import webencodings

from heptrkx.data.formats import containers
from heptrkx.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_DELIMITERS = ",;\t|"
_LONGEST_HEADER = 100_000
_HEADER_WITHIN = 50  # lines; titles and comments may come first


def read_table(
    path: Path, required: Mapping[str, type], optional: Mapping[str, type] | None = None
) -> dict[str, np.ndarray]:
    """Columns as int64 or float64, whichever the mappings say. Others are ignored."""
    try:
        return _parse(_text(path), required, optional or {})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _text(path: Path) -> str:
    try:
        with containers.opened(path) as file:
            raw = file.read(containers.unpacked_size(file))
    except (EOFError, zlib.error) as error:
        raise InputError(f"the file is damaged or truncated ({error})") from None
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror or error}") from None
    # Numbers and our column names are ASCII, so any other encoding differs only in ignored text.
    text, _ = webencodings.decode(raw, "utf-8", errors="replace")
    if "\0" in text:
        raise InputError("is not text: it holds NUL bytes")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _names(line: str, delimiter: str) -> list[str]:
    cells = next(
        csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True), []
    )
    return [re.sub(r"[\s-]+", "_", cell.strip(" \t\"'#").lower()) for cell in cells]


def _parse(
    text: str, required: Mapping[str, type], optional: Mapping[str, type]
) -> dict[str, np.ndarray]:
    lines = text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]
    headers = [(at, d, _names(row, d)) for at, row in enumerate(lines) for d in _DELIMITERS]
    line, delimiter, names = max(headers, key=lambda header: len(required.keys() & header[2]))
    if not required.keys() <= set(names):
        missing = ", ".join(name for name in required if name not in names)
        raise InputError(f"has no column {missing}" if text.strip() else "is empty")
    wanted = {name: kind for name, kind in {**required, **optional}.items() if name in names}
    for name in wanted:
        if names.count(name) > 1:
            raise InputError(f"has two columns called {name}")
    first_line = line + 2
    body = "".join(text.split("\n", first_line - 1)[first_line - 1 :])
    cells = _cells(body, delimiter, len(names), first_line)
    return {
        name: _numbers(cells[names.index(name)], name, kind, decimal_comma=delimiter != ",")
        for name, kind in wanted.items()
    }


def _cells(body: str, delimiter: str, width: int, first_line: int) -> "pd.DataFrame":
    """Text cells, indexed by line number. Ids must never pass through a float."""
    import pandas as pd  # slow to import, and `plan` does not need it

    try:
        # A first row of the header's width, and one more for a trailing delimiter, fixes the shape.
        table = pd.read_csv(
            io.StringIO(delimiter * width + "\n" + body),
            sep=delimiter,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        at = re.search(r"(?:line|row) (\d+)", str(error))
        cause = "has more cells than the header" if "fields" in str(error) else "has an open quote"
        raise InputError(f"line {int(at[1]) + first_line - 2 if at else '?'} {cause}") from None
    table.index += first_line - 1
    table = table[(table.to_numpy() != "").any(axis=1)]
    starts = table[0].to_numpy().astype("U1")
    table = table[starts != "#"]
    if (extra := table[width] != "").any():
        raise InputError(f"line {extra.idxmax()} has more cells than the header")
    return table


def _numbers(cells: "pd.Series", name: str, kind: type, decimal_comma: bool) -> np.ndarray:
    try:
        values = cells.to_numpy().astype(np.int64 if kind is int else np.float64)
        if np.isfinite(values).all():
            return values
    except (ValueError, OverflowError):
        pass
    parsed = [_number(cell, line, name, kind, decimal_comma) for line, cell in cells.items()]
    if (
        kind is float
        and cells.str.contains(",").any()
        and (dots := cells.str.contains(r"\.")).any()
    ):
        raise InputError(
            f"line {dots.idxmax()}: {name} is {cells[dots.idxmax()]!r}, but the column also has "
            "commas, so the decimal mark cannot be told"
        )
    return np.array(parsed, np.int64 if kind is int else np.float64)


def _number(cell: str, line: int, name: str, kind: type, decimal_comma: bool) -> float:
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    text = text.replace(",", ".") if decimal_comma else text
    cause = "which is not a finite number"
    if kind is int:
        # 12.0 is exact, but a large id written with a fraction or exponent has been a float.
        whole = re.fullmatch(r"([-+]?\d{1,19})(\.0{0,2})?", text)
        if whole and abs(int(whole[1])) < (2**53 if whole[2] else 2**63):
            return int(whole[1])
        cause = "which is not a whole number of 64 bits in plain digits"
    else:
        try:
            if np.isfinite(float(text)):
                return float(text)
        except ValueError:
            pass
    if not text:
        raise InputError(f"line {line}: {name} is empty or the line is truncated")
    raise InputError(f"line {line}: {name} is {cell!r}, {cause}")
