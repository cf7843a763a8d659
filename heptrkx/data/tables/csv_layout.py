"""The text of a CSV file, and where its header and its first row are.

webencodings tells the encoding, and CleverCSV the delimiter.
"""

import codecs
import functools
import io
import itertools
import re
import zlib
from collections.abc import Collection, Generator, Sequence
from pathlib import Path
from typing import NamedTuple

import webencodings

from heptrkx.data.tables.columns import tidy_name
from heptrkx.errors import InputError, cause_of
from heptrkx.system.compressed import opened

_LONGEST_LINE = 1 << 22  # characters
_HEADER_WITHIN = 50  # lines; titles and comments may come first
_TELLING_ROWS, _TELLING_CHARACTERS = 8, 2000
_DELIMITERS = ",;\t| "
_WORD = re.compile(f'[^"{_DELIMITERS}]+')
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)


class Layout(NamedTuple):
    start: int  # lines before the first row, which are none in any block but the first
    delimiter: str  # a space stands for any run of spaces and tabs
    names: list[str]  # empty strings where the table has no header


def blocks_of(path: Path, size: int) -> Generator[bytes]:
    """Yield about `size` bytes of whole rows at a time, as UTF-8 with line feeds."""
    try:
        with opened(path) as file:
            # Numbers and our names are ASCII, so any other encoding differs only in ignored text.
            encoding = webencodings.decode(file.read(3), "utf-8")[1].codec_info.name
            file.seek(0)
            stream = file if encoding == "utf-8" else codecs.EncodedFile(file, "utf-8", encoding)
            rest = b""
            while piece := stream.read(size):
                block, rest = _whole_rows(rest, piece)
                yield from [block] if block else []
            if rest := rest.rstrip(b"\r\x1a"):
                yield rest + b"\n"
    except (EOFError, zlib.error, UnicodeError) as error:
        raise InputError(f"the file is damaged or truncated ({error})") from None
    except OSError as error:
        raise InputError(f"cannot read it: {cause_of(error)}") from None


def _whole_rows(before: bytes, piece: bytes) -> tuple[bytes, bytes]:
    """Join the two, and divide them after their last whole row."""
    if b"\0" in piece:
        raise InputError("is not text: it holds NUL bytes")
    if any(mark in part for mark in (b"\r", b'"') for part in (before, piece)):
        # A carriage return at the very end may be half of a line end, so it waits.
        before, piece = b"", re.sub(rb"\r(?!\Z)", b"\n", (before + piece).replace(b"\r\n", b"\n"))
    end = piece.rfind(b"\n") + 1
    if b'"' in piece and piece.count(b'"', 0, end) % 2:  # a quoted cell goes on in the next line
        opening = piece.rfind(b"\n", 0, piece.rfind(b'"', 0, end)) + 1
        end = opening if piece.count(b"\n", opening) < _HEADER_WITHIN else end
    if end == len(piece):
        return before + piece, b""
    if end:
        return b"".join((before, memoryview(piece)[:end])), piece[end:]
    if len(before) + len(piece) > _LONGEST_LINE:
        raise InputError(f"has a line of more than {_LONGEST_LINE:,} characters")
    return b"", before + piece


def layout_of(block: bytes, sought: Collection[str]) -> Layout:
    """The header is the line with most of the `sought` names. Without any of those, the first row
    is the first line that is mostly numbers, and a line of as many cells above it is the header."""
    head = itertools.islice(io.BytesIO(block), _HEADER_WITHIN + _TELLING_ROWS)
    lines = [line.decode("utf-8-sig", "replace").rstrip("\n") for line in head]
    if not "".join(lines).strip():
        raise InputError("is empty")
    rows = [at for at, line in enumerate(lines) if _is_row(line)]
    patterns = [rf"(?<!\w){re.escape(name).replace('_', '[ _-]+')}(?!\w)" for name in sought]
    held = [
        sum(bool(re.search(pattern, line, re.IGNORECASE)) for pattern in patterns)
        for line in lines[:_HEADER_WITHIN]
    ]
    if max(held):
        best = [at for at, count in enumerate(held) if count == max(held)]
        return _under_header(lines, best, rows, sought)
    filled = [at for at, line in enumerate(lines) if _WORD.search(line)] or [0]
    if not rows:
        return _under_header(lines, filled[:1], rows, sought)
    first = next((at for at in rows if len(_WORD.findall(lines[at])) > 1), rows[0])
    delimiter = _delimiter([lines[at] for at in rows if at >= first])
    width = len(_cells(lines[first], delimiter))
    above = next((_cells(lines[at], delimiter) for at in reversed(filled) if at < first), [])
    return Layout(first, delimiter, above if len(above) == width else [""] * width)


def _under_header(
    lines: Sequence[str], candidates: Sequence[int], rows: Sequence[int], sought: Collection[str]
) -> Layout:
    """A title or a comment may mention the names too, but does not have them as its cells."""
    layouts = []
    for at in candidates[:_TELLING_ROWS]:
        below = [lines[row] for row in rows if row > at]
        for delimiter in map(_delimiter, (below, [lines[at].lstrip("#"), *below])):
            layouts.append(Layout(at + 1, delimiter, _cells(lines[at], delimiter)))
            if set(layouts[-1].names) >= set(sought):
                return layouts[-1]
    return max(layouts, key=lambda layout: len(set(layout.names) & set(sought)))


def _is_row(line: str) -> bool:
    words = _WORD.findall(line[:_TELLING_CHARACTERS])
    numbers = sum(bool(_NUMBER.fullmatch(word)) for word in words)
    is_comment = line.lstrip().startswith("#")
    return not is_comment and (2 * numbers >= len(words) > 2 or numbers == len(words) > 0)


def _delimiter(lines: Sequence[str]) -> str:
    rows = lines[:_TELLING_ROWS]
    sample = "\n".join(re.sub(" +", " ", row[:_TELLING_CHARACTERS].strip(" ")) for row in rows)
    return _told_by_clevercsv(re.sub("-?[0-9]+", "1", sample))


@functools.lru_cache(64)
def _told_by_clevercsv(sample: str) -> str:
    """Without their digits most files of a data set look the same, so they are told only once."""
    import clevercsv

    dialect = clevercsv.Detector().detect(sample, list(_DELIMITERS)) if sample else None
    return (dialect and dialect.delimiter) or ","


def _cells(line: str, delimiter: str) -> list[str]:
    import clevercsv

    cells = line.lstrip("#").split()
    if delimiter != " ":
        cells = next(clevercsv.reader([line], delimiter=delimiter, quotechar='"'), [])
    return [tidy_name(cell) for cell in cells]
