"""Readers of graph files. A file's content, not its name, chooses the reader."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import IO

from heptrkx.data.formats import containers, csr, fields, npz, ogb, pyg, tfrecord
from heptrkx.data.store.reader import Store, is_store
from heptrkx.errors import InputError
from heptrkx.graph import EventGraph
from heptrkx.settings.sections import DataSettings

# Which files of a folder are data. Any of them may also end in .gz.
SUFFIXES = {".npz", ".h5", ".hdf5", ".pt", ".pyg", ".pth", ".tfrec", ".tfrecord", ".tfrecords"}

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError)


def read_file(path: Path, settings: DataSettings) -> Iterator[EventGraph]:
    """The graphs of one file, or of an OGB folder. Errors name the path."""
    if is_store(path):
        with closing(Store(path)) as store:
            yield from store
        return
    try:
        yield from _named(_graphs(path, settings), _stem(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _DAMAGE as error:
        raise InputError(f"{path}: the file is damaged or truncated ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror or error}") from None


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def is_data(path: Path) -> bool:
    """Whether an entry of a folder is meant as data: by its suffix, or failing that its content."""
    if path.is_dir():
        return False
    if Path(path.name.lower().removesuffix(".gz")).suffix in SUFFIXES:
        return True
    try:
        with containers.opened(path) as file:
            return tfrecord.recognises(file.read(12))
    except (OSError, *_DAMAGE):
        return False


def _graphs(path: Path, settings: DataSettings) -> Iterator[EventGraph]:
    if path.is_dir():
        yield ogb.read(path)
        return
    with containers.opened(path) as file:
        start = file.read(12)
        file.seek(0)
        if start.startswith(b"PK"):
            yield from _from_zip(file, settings)
        elif tfrecord.recognises(start):
            for arrays in tfrecord.read(file):
                yield fields.to_graph(arrays, settings)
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


def _named(graphs: Iterator[EventGraph], stem: str) -> Iterator[EventGraph]:
    """A file's only graph takes its name; several are numbered."""
    first, second = next(graphs, None), next(graphs, None)
    if first is None:
        raise InputError("holds no graphs")
    if second is None:
        yield replace(first, name=stem)
        return
    yield replace(first, name=f"{stem}_000000")
    yield replace(second, name=f"{stem}_000001")
    del first, second
    for number, graph in enumerate(graphs, 2):
        yield replace(graph, name=f"{stem}_{number:06d}")
