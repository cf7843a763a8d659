"""From rows of CSV to numbers, with errors that name the line."""

import io
import itertools
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow
from pyarrow import csv

from heptrkx.data.tables.columns import Columns, Wanted, is_sound
from heptrkx.data.tables.csv_layout import Layout
from heptrkx.errors import InputError

# A line that starts with #, unless that is a spreadsheet's error in the first cell of a row.
_COMMENT = re.compile(r'^ *"?#(?!(N/A|NV|[A-Z/0]+[!?]|#+)"?[,;\t|][^,;\t|\n]).*', re.MULTILINE)
_PARALLEL_BYTES = 1 << 20


def parse(
    block: bytes, layout: Layout, places: Mapping[str, int], wanted: Wanted, first_line: int
) -> tuple[list[Columns], int]:
    """Return the wanted columns of these rows in chunks, and how many lines the rows take."""
    if layout.delimiter == " ":
        block = b"\n".join(b"\t".join(line.split()) for line in block.split(b"\n"))
        layout = layout._replace(delimiter="\t")
    start = sum(map(len, itertools.islice(io.BytesIO(block), layout.start)))
    if start == len(block):
        return [{key: np.zeros(0, wanted.kinds[key]) for key in places}], 0
    if all(block.find(mark, start) < 0 for mark in (b"#", b'"')):  # no comments and no quotes
        types = {at: pyarrow.from_numpy_dtype(wanted.kinds[key]) for key, at in places.items()}
        with suppress(pyarrow.ArrowInvalid):
            table = _read(memoryview(block)[start:], layout, types)
            chunks = [
                {key: _as_array(batch[str(at)], wanted.kinds[key]) for key, at in places.items()}
                for batch in table.to_batches()
            ]
            floats = [key for key in places if wanted.kinds[key] is float]
            free = {*wanted.with_gaps} - {*wanted.all_or_none}
            if all(is_sound(x[key], key in free) for x in chunks for key in floats):
                return chunks, len(table)
    text = block[start:].decode(errors="replace")
    try:
        cells, lines = _cells(text, layout, first_line)
    except pyarrow.ArrowInvalid as error:
        raise InputError(f"the rows from line {first_line} on are not CSV ({error})") from None
    columns = {
        key: _numbers(cells[at], lines, key, wanted, decimal_comma=layout.delimiter != ",")
        for key, at in places.items()
    }
    gaps = {key: np.isnan(columns[key]) for key in wanted.all_or_none if key in columns}
    for key, own in gaps.items():
        if len(rows := np.flatnonzero(own & ~np.all([*gaps.values()], axis=0))):
            raise _refusal(lines[rows[0]], key, cells[places[key]][rows[0]].as_py(), float)
    return [columns], text.count("\n")


def _read(
    data: bytes | memoryview,
    layout: Layout,
    types: Mapping[int, Any],
    on_other_width: Callable[[Any], str] | None = None,
) -> Any:
    by_name = {str(at): kind for at, kind in types.items()}
    is_plain = on_other_width is None
    return csv.read_csv(
        pyarrow.BufferReader(data),
        csv.ReadOptions(
            column_names=list(map(str, range(len(layout.names)))),
            use_threads=is_plain and len(data) > _PARALLEL_BYTES,
            block_size=_PARALLEL_BYTES if is_plain else len(data) + 1,
        ),
        csv.ParseOptions(
            delimiter=layout.delimiter,
            newlines_in_values=not is_plain,
            ignore_empty_lines=False,
            invalid_row_handler=on_other_width,
        ),
        csv.ConvertOptions(column_types=by_name, include_columns=list(by_name), null_values=[]),
    )


def _as_array(column: Any, kind: type) -> np.ndarray:
    """By DLPack, since pyarrow's own `to_numpy` imports pandas, which takes longer than reading."""
    if isinstance(column, pyarrow.ChunkedArray):
        column = column.combine_chunks()
    return np.from_dlpack(column) if len(column) else np.zeros(0, kind)


def _cells(text: str, layout: Layout, first_line: int) -> tuple[list[Any], np.ndarray]:
    """Return each column as trimmed text, without comments and empty rows, and each row's line."""
    from pyarrow import compute

    width, odd, overfull = len(layout.names), dict[int, str](), list[int]()

    def set_aside(row: Any) -> str:
        """A row may lack its last cells, or have empty ones after them."""
        extra = row.actual_columns - width
        kept, *beyond = row.text.rsplit(layout.delimiter, max(extra, 0))
        odd[row.number] = kept + layout.delimiter * -extra
        if "".join(beyond).strip(' "'):
            overfull.append(row.number)
        return "skip"

    text = _COMMENT.sub("", text)
    if text.count('"') % 2:
        line = next(at for at, row in enumerate(text.split("\n"), first_line) if row.count('"') % 2)
        raise InputError(f"line {line} has an open quote")
    types = dict.fromkeys(range(width), pyarrow.string())
    table = _read(text.encode(), layout, types, set_aside)
    numbers = np.setdiff1d(np.arange(len(table) + len(odd)) + 1, list(odd))
    if overfull:
        raise InputError(f"line {overfull[0] + first_line - 1} has more cells than the header")
    if odd:
        mended = _read("\n".join([*odd.values(), ""]).encode(), layout, types, lambda _: "error")
        table, numbers = pyarrow.concat_tables([table, mended]), np.append(numbers, list(odd))
    columns = [compute.utf8_trim(column, ' \t"\N{NO-BREAK SPACE}') for column in table.columns]
    filled = sum(_as_array(compute.utf8_length(column), np.int32) for column in columns)
    rows = np.flatnonzero(filled)
    rows = rows[np.argsort(numbers[rows], kind="stable")]
    return [column.take(rows) for column in columns], numbers[rows] + first_line - 1


def _numbers(
    cells: Any, lines: np.ndarray, name: str, wanted: Wanted, decimal_comma: bool
) -> np.ndarray:
    from pyarrow import compute

    kind, with_gaps = wanted.kinds[name], name in wanted.with_gaps
    plain = compute.replace_substring(cells, "\N{MINUS SIGN}", "-")
    if decimal_comma and compute.any(compute.match_substring(plain, ",")).as_py():
        if (
            kind is float
            and (dot := compute.index(compute.match_substring(plain, "."), True).as_py()) >= 0
        ):
            raise InputError(
                f"line {lines[dot]}: {name} is {cells[dot].as_py()!r}, but the column also has "
                "commas, so the decimal mark cannot be told"
            )
        plain = compute.replace_substring(plain, ",", ".")
    if with_gaps:
        plain = compute.replace_substring_regex(plain, "^(NA)?$", "nan")
    with suppress(pyarrow.ArrowInvalid):
        if is_sound(
            values := _as_array(plain.cast(pyarrow.from_numpy_dtype(kind)), kind), with_gaps
        ):
            return values
    found = []
    for line, cell, text in zip(lines, cells.to_pylist(), plain.to_pylist(), strict=True):
        if (number := _float(text, with_gaps) if kind is float else _whole(text, kind)) is None:
            raise _refusal(line, name, cell, kind)
        found.append(number)
    return np.array(found, kind)


def _refusal(line: int, name: str, cell: str, kind: type) -> InputError:
    if not cell:
        return InputError(f"line {line}: {name} is empty or the line is truncated")
    what = "finite number" if kind is float else "whole number of 64 bits in plain digits"
    return InputError(f"line {line}: {name} is {cell!r}, which is not a {what}")


def _float(text: str, with_gaps: bool) -> float | None:
    with suppress(ValueError):
        if is_sound(np.array(float(text)), with_gaps):
            return float(text)
    return None


def _whole(text: str, kind: type) -> int | None:
    """12.0 and 1.200e+01 are exact. 1.2e+15 has lost digits, and 12.000 may be twelve thousand."""
    limits: Any = np.iinfo(np.dtype(kind))
    if re.fullmatch(r"[-+]?\d{1,20}", text):
        return int(text) if limits.min <= int(text) <= limits.max else None
    written = re.fullmatch(r"[-+]?\d{1,20}(\.\d{0,30})?([eE][-+]?\d{1,2})?", text)
    if not written or re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", text):
        return None
    value = Decimal(text)
    shows_units = int(value.as_tuple().exponent) <= 0 or abs(value) < 100_000
    is_exact = shows_units and max(limits.min, -(2**53)) <= value < 2**53 and value == int(value)
    return int(value) if is_exact else None
