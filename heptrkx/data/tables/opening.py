"""A table in any of the formats, chosen by the name of its file."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from heptrkx.data.tables.columns import Columns, Wanted
from heptrkx.errors import InputError

PARQUET, ROOT = (".parquet", ".pq"), ".root"


class Table(Protocol):
    @property
    def names(self) -> Sequence[str]:
        """The tidied names of its columns."""

    @property
    def lists(self) -> Collection[str]:
        """The names of the columns that hold a list in each row."""

    def chunks(self, wanted: Wanted) -> Iterator[Columns]:
        """Yield the wanted columns, some rows at a time. If any of them holds lists, each chunk
        is one row, and its other columns are arrays with no dimensions."""


def is_root(path: Path) -> bool:
    return path.suffix.lower() == ROOT


def is_text(path: Path) -> bool:
    return path.suffix.lower() not in (*PARQUET, ROOT)


def open_table(path: Path, sought: Collection[str], tree: str | None = None) -> Table:
    """Each format's library is imported only if it is needed.

    Args:
        sought: names that tell the header of a CSV file.
        tree: the tree of a ROOT file, by its path there or its name alone. None is the only one.
    """
    if is_text(path):
        from heptrkx.data.tables.csv_file import CsvFile

        return CsvFile(path, sought)
    if not is_root(path):
        from heptrkx.data.tables.parquet_file import ParquetFile

        return ParquetFile(path)
    from heptrkx.data.tables.root_file import RootTree, trees_in

    return RootTree(path, chosen_tree(trees_in(path), tree))


def chosen_tree(trees: Sequence[str], name: str | None) -> str:
    if not trees:
        raise InputError("has no TTree or RNTuple")
    named = [x for x in trees if name is None or name.strip("/") in (x, x.rpartition("/")[2])]
    if len(named := [x for x in named if x == name] or named) == 1:
        return named[0]
    cause = "has several trees" if named else f"has no tree {name}"
    raise InputError(
        f"{cause}; it has {', '.join(trees)}. Name that of the hits: "
        f"--set data.tree={(named or trees)[0]}"
    )
