"""One DataFrame of hits or of particles, written in each kind of file."""

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import uproot
from pyarrow import parquet


def flat(table):
    return {name: table[name].to_numpy() for name in table}


def jagged(table):
    events = [rows for _, rows in table.groupby("event_id", sort=False)]
    counts = list(map(len, events))
    lists = {x: ak.unflatten(np.concatenate([rows[x] for rows in events]), counts) for x in table}
    return lists | {"event_id": table["event_id"].unique()}


def write_tree(path, columns, name="hits", entries=None):
    """As a TTree, with a basket for every so many `entries`."""
    with (uproot.update if path.exists() else uproot.recreate)(path) as file:
        arrays = {key: ak.Array(values) for key, values in columns.items()}
        tree = file.mktree(name, {key: values.type.content for key, values in arrays.items()})
        count = len(next(iter(arrays.values())))
        for start in range(0, count, entries or count):
            tree.extend({k: v[start : start + (entries or count)] for k, v in arrays.items()})


def write_rntuple(path, columns, name="hits"):
    with uproot.recreate(path) as file:
        file.mkrntuple(name, ak.Array(columns))


def write_lists(path, table):
    columns = {name: ak.to_list(values) for name, values in jagged(table).items()}
    parquet.write_table(pa.table(columns), path)


WRITERS = {
    "csv": lambda path, table: table.to_csv(path, index=False),
    "flat.parquet": lambda path, table: table.to_parquet(path, index=False),
    "lists.parquet": write_lists,
    "flat.root": lambda path, table: write_tree(path, flat(table), "run/7/data"),
    "jagged.root": lambda path, table: write_tree(path, jagged(table), entries=2),
    "flat-rntuple.root": lambda path, table: write_rntuple(path, flat(table)),
    "jagged-rntuple.root": lambda path, table: write_rntuple(path, jagged(table)),
}


def written(kind, folder, table, name="hits"):
    WRITERS[kind](path := folder / f"{name}.{kind}", table)
    return path


def simulated_tables(folder):
    """The hits with their particle ids, and the particles, of a folder of simulated events."""

    def every(kind):
        files = sorted(folder.glob(f"*-{kind}.csv"))
        parts = (pd.read_csv(x) for x in files)
        return pd.concat(part.assign(event_id=9000 + 3 * at) for at, part in enumerate(parts))

    hits = every("hits").merge(every("truth").drop(columns="weight"))
    return hits, every("particles").drop(columns="nhits")
