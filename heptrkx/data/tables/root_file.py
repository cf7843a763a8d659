"""Reading the TTrees and RNTuples of a ROOT file in pieces, and writing a TTree, by uproot."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.data.tables.columns import Columns, Wanted, as_kind, locate, tidy_name
from heptrkx.errors import InputError

_KINDS = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_VALUES = 1 << 17  # of one column, in a piece
_MOST_ENTRIES = 1000  # of lists, in a piece


def trees_in(path: Path) -> list[str]:
    """The paths of the file's trees, in its folders too."""
    with _opened(path) as file:
        kinds = file.classnames(recursive=True, cycle=False)
    return [name for name, kind in kinds.items() if kind in _KINDS]


class RootTree:
    def __init__(self, path: Path, tree: str) -> None:
        self._path, self._tree = path, tree
        with _opened(path) as file:
            self._stored = _leaves(file[tree])
            self.names = list(map(tidy_name, self._stored))
            self.lists = {
                tidy_name(name) for name, typename in self._stored.items() if _is_list(typename)
            }

    def chunks(self, wanted: Wanted) -> Iterator[Columns]:
        stored = list(self._stored)
        sources = {key: stored[at] for key, at in locate(wanted, self.names).items()}
        for piece in self.pieces(list(sources.values())):
            flat = {key: _flat(piece[name], name, key, wanted) for key, name in sources.items()}
            if all(starts is None for _, starts in flat.values()):
                yield {key: values for key, (values, _) in flat.items()}
                continue
            for at in range(len(next(iter(piece.values())))):
                yield {
                    key: values[at, ...] if starts is None else values[starts[at] : starts[at + 1]]
                    for key, (values, starts) in flat.items()
                }

    def pieces(self, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yield these branches as Awkward arrays, a bounded number of values at a time."""
        import awkward

        has_lists = any(tidy_name(name) in self.lists for name in names)
        with _opened(self._path) as file:
            tree, start, step = file[self._tree], 0, 1 if has_lists else _VALUES
            # A cluster of an RNTuple is unpacked whole, however little of it is asked for.
            ends = np.cumsum([x.num_entries for x in getattr(tree, "cluster_summaries", ())])
            while start < tree.num_entries:
                stop = min(start + step, tree.num_entries)
                stop = int(ends[np.searchsorted(ends, stop)]) if len(ends) else stop
                piece = {x: tree[x].array(entry_start=start, entry_stop=stop) for x in names}
                yield piece
                if has_lists:
                    values = max(awkward.count(each, axis=None) for each in piece.values())
                    fitting = _VALUES * (stop - start) // max(values, 1)
                    step = int(np.clip(fitting, 1, min(4 * step, _MOST_ENTRIES)))
                start = stop


def import_uproot() -> Any:
    try:
        import uproot
    except ImportError:
        raise InputError("ROOT files need uproot: pip install 'heptrkx[root]'") from None
    return uproot


@contextmanager
def tree_writer(path: Path, name: str) -> Iterator[Callable[[Any], None]]:
    """Yield a function that appends an Arrow table to the file's one TTree."""
    import awkward

    def write(table: Any) -> None:
        arrays = {x: awkward.drop_none(awkward.from_arrow(table[x])) for x in table.column_names}
        if name not in file:
            file.mktree(name, {key: array.type.content for key, array in arrays.items()})
        if len(table):
            file[name].extend(arrays)

    with path.open("r+b") as raw, import_uproot().recreate(raw) as file:
        yield write


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    uproot = import_uproot()
    try:
        # An open file, since uproot would take a name with a colon in it for a URL or an object.
        with path.open("rb") as raw, uproot.open(raw, array_cache=None, object_cache=None) as file:
            yield file
    except (InputError, MemoryError):
        raise
    except Exception as error:  # uproot and its decompressors have no common class of error
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"is damaged, or not a ROOT file ({cause})") from None


def _leaves(tree: Any) -> dict[str, str]:
    """The C++ type of each branch or field that has no others within it, by its name."""
    found: dict[str, str] = {}
    for name in tree.keys(recursive=True, full_paths=hasattr(tree, "cluster_summaries")):
        if not tree[name].keys():
            parents = itertools.accumulate(name.split("."), lambda above, own: f"{above}.{own}")
            found[name] = " ".join(tree[each].typename or "" for each in parents if each in tree)
    return found


def _is_list(typename: str) -> bool:
    return any(mark in typename for mark in ("[", "vector<", "RVec<", "array<"))


def _flat(array: Any, name: str, key: str, wanted: Wanted) -> tuple[np.ndarray, np.ndarray | None]:
    """All of a branch's values; and for lists, where each entry's start."""
    import awkward

    if array.ndim > 2 or array.fields:
        raise InputError(f"{name} holds {array.type.content}, not numbers")
    starts = None if array.ndim == 1 else np.append(0, np.cumsum(np.asarray(awkward.num(array))))
    values = np.asarray(array if array.ndim == 1 else awkward.flatten(array))
    return as_kind(name, values, wanted.kinds[key], key in wanted.with_gaps), starts
