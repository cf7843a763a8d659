"""From lines of CSV to numbers, with errors that name the line."""

import io
import re
from decimal import Decimal
from typing import TYPE_CHECKING

import numpy as np

from heptrkx.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_SPREADSHEET_ERROR = r"#(N/A|NV|[A-Z/0]+[!?]|#+)"


def cells_of(body: str, delimiter: str, width: int, first_line: int) -> "pd.DataFrame":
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
    marked = table[table[0].to_numpy().astype("U1") == "#"]
    failed = marked[0].str.fullmatch(_SPREADSHEET_ERROR) & (marked[1] != "")
    table = table.drop(index=marked.index[~failed])  # comments
    if (extra := table[width] != "").any():
        raise InputError(f"line {extra.idxmax()} has more cells than the header")
    return table


def numbers_of(cells: "pd.Series", name: str, kind: type, decimal_comma: bool) -> np.ndarray:
    try:
        values = cells.to_numpy().astype(kind)
        if np.isfinite(values).all():
            return values
    except (ValueError, OverflowError):
        pass
    parsed = [_number(cell, line, name, kind, decimal_comma) for line, cell in cells.items()]
    has_commas = kind is float and cells.str.contains(",").any()
    if has_commas and (dots := cells.str.contains(r"\.")).any():
        raise InputError(
            f"line {dots.idxmax()}: {name} is {cells[dots.idxmax()]!r}, but the column also has "
            "commas, so the decimal mark cannot be told"
        )
    return np.array(parsed, kind)


def _number(cell: str, line: int, name: str, kind: type, decimal_comma: bool) -> float:
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    text = text.replace(",", ".") if decimal_comma else text
    cause = "which is not a finite number"
    if kind is not float:
        low, high = (-(2**63), 2**63) if kind is int else (0, 2**64)
        if (whole := _whole_number(text)) is not None and low <= whole < high:
            return whole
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


def _whole_number(text: str) -> int | None:
    """12.0 and 1.200e+01 are exact. 1.2e+15 has lost digits, and 12.000 may be twelve thousand."""
    if re.fullmatch(r"[-+]?\d{1,20}", text):
        return int(text)
    written = re.fullmatch(r"[-+]?\d{1,20}(\.\d{0,30})?([eE][-+]?\d{1,2})?", text)
    if not written or re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", text):
        return None
    value = Decimal(text)
    shows_units = int(value.as_tuple().exponent) <= 0 or abs(value) < 100_000
    return int(value) if shows_units and abs(value) < 2**53 and value == int(value) else None
