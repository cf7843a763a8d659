"""The one reader of CSV: columns of numbers, as people and spreadsheets save them, by pyarrow."""

import codecs
import functools
import itertools
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from pathlib import Path

from heptrkx.data.tables.columns import Columns, Wanted, joined, locate
from heptrkx.data.tables.csv_cells import parse
from heptrkx.data.tables.csv_layout import blocks_of, layout_of
from heptrkx.errors import about

# The bytes that are parsed at once: of a table of any length, and of one that is held whole anyway.
_STREAMED, WHOLE = 1 << 21, 1 << 25


class CsvFile:
    """Its header is the line that has most of the `sought` names."""

    lists: Collection[str] = ()

    def __init__(self, path: Path, sought: Collection[str], block: int = _STREAMED) -> None:
        self._path, self._sought, self._block = path, sought, block

    @property
    def is_empty(self) -> bool:
        with closing(blocks_of(self._path, self._block)) as blocks:
            return all(block.isspace() for block in blocks)

    @functools.cached_property
    def names(self) -> list[str]:
        with closing(blocks_of(self._path, self._block)) as blocks:
            return layout_of(next(blocks, b""), self._sought).names

    def chunks(self, wanted: Wanted) -> Iterator[Columns]:
        """Yield at least one chunk, which may have no rows."""
        with closing(blocks_of(self._path, self._block)) as blocks:
            first = next(blocks, b"").removeprefix(codecs.BOM_UTF8)
            layout = layout_of(first, self._sought)
            places, line = locate(wanted, layout.names), layout.start + 1
            for block in itertools.chain([first], blocks):
                chunks, lines = parse(block, layout, places, wanted, line)
                yield from chunks
                line, layout = line + lines, layout._replace(start=0)


def read_table(
    path: Path,
    required: Mapping[str, type],
    optional: Mapping[str, type] | None = None,
    remedy: str = "",
    with_gaps: Collection[str] = (),
) -> Columns:
    """Read all of a table of one event. Each column has the type that the mappings give it."""
    wanted = Wanted({**required, **(optional or {})}, required, {}, remedy, with_gaps=with_gaps)
    with about(path):
        return joined(CsvFile(path, wanted.names(required), WHOLE).chunks(wanted))
