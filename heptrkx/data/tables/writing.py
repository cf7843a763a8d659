"""Writing a table as CSV, compressed if its name says so."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from heptrkx.errors import InputError
from heptrkx.system.atomic import writing

_OTHER_FORMATS = {
    *(".parquet", ".pq", ".root", ".feather", ".arrow", ".h5", ".hdf5", ".npz", ".npy", ".json"),
    *(".xlsx", ".tsv", ".zip", ".bz2", ".xz", ".zst"),
}


def names_a_table(path: Path) -> bool:
    return path.suffix.lower() in {".csv", ".gz", *_OTHER_FORMATS}


def check_csv_name(path: Path) -> None:
    """Refuse a name that promises another format."""
    if (suffix := Path(path.name.lower().removesuffix(".gz")).suffix) in _OTHER_FORMATS:
        raise InputError(f"{path}: this is written as CSV, not {suffix}; name it .csv or .csv.gz")


@contextmanager
def writing_csv(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """Open a file that takes its name only if the block succeeds."""
    check_csv_name(path)
    with writing(path) as file:
        if path.suffix.lower() != ".gz":
            yield file
            return
        with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as packed:
            yield packed
