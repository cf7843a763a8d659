"""Whether a file that is read whole can be converted within a memory budget."""

import math
from contextlib import closing
from pathlib import Path

import numpy as np

from heptrkx.data.formats import containers, ogb_folder, tfrecord
from heptrkx.data.store import paths
from heptrkx.data.store.reader import Store, is_store
from heptrkx.data.store.tables import row_bytes
from heptrkx.errors import InputError
from heptrkx.system.compressed import opened

PROCESS_BYTES = 300_000_000  # Python, its libraries and the blocks of input
_COPIES = 6  # of its arrays: as read, as a graph, sorted, and with the sorting's indices
_RECORDS = 2  # that are held at once


def check_budget(path: Path, budget: int) -> None:
    size = _largest_graph(path) if is_store(path) else _unpacked(path)
    if (needed := PROCESS_BYTES + _COPIES * size) > budget:
        raise InputError(
            f"{path}: is read whole, which needs a memory budget of about "
            f"{math.ceil(needed / 1e6)}MB, and it is {budget / 1e6:,.0f} MB. "
            "Only an OGB folder, given alone, is streamed."
        )


def _largest_graph(path: Path) -> int:
    with closing(Store(path)) as store:
        sizes = (
            np.diff(store.offsets[paths.kind_of(name)]) * row_bytes(table)
            for name, table in store.tables.items()
        )
        return int(np.max(sum(sizes)))


def _unpacked(path: Path) -> int:
    if path.is_dir():
        nodes, edges, node_features, edge_features = ogb_folder.reader().Folder(path, "").sizes
        return 4 * (nodes * (node_features + 4) + edges * (edge_features + 2))
    with containers.reading(path), opened(path) as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        if not is_zip:  # a TFRecord, or else what its reader will refuse
            return _RECORDS * tfrecord.largest_record(file)
        with containers.Zip(file) as archive:
            return sum(archive.sizes.values())
