"""Readers of graph files. A file's content, not its name, chooses the reader."""

import itertools
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import IO

from heptrkx.data.formats import containers, csr, fields, npz, ogb_folder, pyg, tfrecord
from heptrkx.data.formats.stores import open_store
from heptrkx.data.store.reader import is_store
from heptrkx.errors import InputError
from heptrkx.event.graph import EventGraph
from heptrkx.settings.data import DataSettings
from heptrkx.system.compressed import opened

# Which files of a folder are data. Any of them may also end in .gz.
SUFFIXES = {".npz", ".h5", ".hdf5", ".pt", ".pyg", ".pth", ".tfrec", ".tfrecord", ".tfrecords"}


def read_file(path: Path, settings: DataSettings) -> Iterator[EventGraph]:
    """The graphs of one file, or of an OGB folder. Errors name the path."""
    if is_store(path):
        with closing(open_store(path, settings)) as store:
            yield from store
        return
    with containers.reading(path):
        yield from _named(_events(path, settings), stem_of(path))


def stem_of(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def is_data(path: Path) -> bool:
    """Whether an entry of a folder is meant as data: by its suffix, or failing that its content."""
    if path.is_dir():
        return False
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in SUFFIXES:
        return True
    try:
        with opened(path) as file:
            start = file.read(12)
            # Exa.TrkX names its files by number alone. A zip with a suffix of its own is not data.
            return tfrecord.recognises(start) or (not suffix and start.startswith(b"PK\3\4"))
    except (OSError, *containers.DAMAGE):
        return False


def _events(path: Path, settings: DataSettings) -> Iterator[list[EventGraph]]:
    """Each with its graph, or its sectors."""
    if path.is_dir():
        yield [ogb_folder.reader().read(path)]
        return
    with opened(path) as file:
        start = file.read(12)
        file.seek(0)
        if start.startswith(b"PK"):
            yield from ([graph] for graph in _from_zip(file, settings))
        elif tfrecord.recognises(start):
            for regions in tfrecord.read(file):
                yield [fields.to_graph(arrays, settings) for arrays in regions]
        elif start.startswith(b"\x80"):
            raise InputError(
                "is a bare pickle, as PyTorch wrote before 1.6; load it and torch.save it again"
            )
        else:
            what = "is empty" if not start else "is not an npz, PyG, TFRecord or store file"
            raise InputError(what)


def _from_zip(file: IO[bytes], settings: DataSettings) -> Iterator[EventGraph]:
    with containers.Zip(file) as archive:
        if pyg.recognises(archive):
            for arrays in pyg.read(archive):
                yield fields.to_graph(arrays, settings, from_torch=True)
            return
        for arrays in npz.read(archive):
            sparse = csr.recognises(arrays)
            yield csr.to_graph(arrays) if sparse else fields.to_graph(arrays, settings)


def _named(events: Iterator[list[EventGraph]], stem: str) -> Iterator[EventGraph]:
    """A file's only event takes its name; several are numbered, and so are an event's sectors."""
    ahead = deque(itertools.islice(events, 2))
    if not ahead:
        raise InputError("holds no graphs")
    several = len(ahead) > 1
    first = (ahead.popleft() for _ in range(len(ahead)))  # which lets go of each once it is read
    for number, graphs in enumerate(itertools.chain(first, events)):
        name = f"{stem}_{number:06d}" if several else stem
        for sector, graph in enumerate(graphs):
            yield replace(graph, name=f"{name}_g{sector:03d}" if len(graphs) > 1 else name)
