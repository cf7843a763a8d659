"""Many samples read together from disk. tests/test_invariant.py trains so."""

import os
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import heptrkx
from heptrkx.data import rows as row_copies
from heptrkx.data.dataset import Dataset
from heptrkx.data.store import paths
from heptrkx.data.store.reader import Store
from heptrkx.large_graphs import disk_sweep
from heptrkx.large_graphs.read_ahead import read_in_order
from heptrkx.large_graphs.row_cache import RowCache
from heptrkx.large_graphs.row_requests import Request
from heptrkx.planning.read_ahead import ReadAhead
from tests.data.ogb_files import power_law, write_ogb
from tests.support import losses, train_until

GRAPH = power_law(20_000, 30_000, features=50)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ahead")
    heptrkx.convert(write_ogb(folder / "graph", GRAPH, True), folder / "store.h5", float16=True)
    return folder / "store.h5"


def reading(store, *rounds):
    found = []
    for rows in rounds:
        answers = yield {
            x: Request.of(store, x, 0, rows) for x in (paths.NODE_FEATURES, paths.NODE_LABEL)
        }
        found += answers.values()
    return found


@given(st.integers(0, 99), st.integers(1, 9), st.sampled_from([0, 200_000, 10**7]), st.booleans())
@settings(max_examples=25)
def test_every_request_gets_its_rows_in_order(store, seed, samples, cache, is_direct):
    rng, opened = np.random.default_rng(seed), Store(store)
    wanted = [
        [rng.integers(20_000, size=rng.choice([0, 1, 9, 4000])) for _ in range(rng.integers(3))]
        for _ in range(12)
    ]
    readings = (reading(opened, *rounds) for rounds in wanted)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(disk_sweep, "_WINDOW", 1 << 18)
        found = list(
            read_in_order(readings, ReadAhead(samples, cache, is_direct), Dataset([opened], ""))
        )
    tables = GRAPH.nodes, GRAPH.node_columns["label"]
    np.testing.assert_equal(found, [[x[rows] for rows in each for x in tables] for each in wanted])
    opened.close()


def test_samples_share_a_pass_and_sparse_rows_are_read_alone(store, monkeypatch):
    read, opened = [], Store(store)
    monkeypatch.setattr(disk_sweep.Sweep, "close", lambda sweep: read.append(sweep.bytes_read))

    def passes(samples, rows):
        readings = (reading(opened, rows) for _ in range(40))
        list(read_in_order(readings, ReadAhead(samples), Dataset([opened], "")))
        return read[-1] / (20_000 * 50 * 2)  # of the features, whose sweep closes last

    every_tenth = np.arange(0, 20_000, 10)
    assert passes(1, every_tenth) == pytest.approx(40, rel=0.02)
    assert passes(10, every_tenth) == pytest.approx((40 + 9) / 10, rel=0.05)
    assert passes(1, np.array([5, 15_000])) < 0.2


def test_the_cache_keeps_the_rows_that_are_asked_for_most(store):
    table, rng = Store(store).tables[paths.NODE_FEATURES], np.random.default_rng(0)
    cache, hubs = RowCache(table, 4 * 20_000 + 100 * 100), np.arange(100) * 7
    for _ in range(30):
        rows = np.union1d(hubs, rng.integers(20_000, size=100))
        missing = rows[cache.slots(rows) < 0]
        cache.offer(missing, GRAPH.nodes[missing].astype(np.float16))
    slots = cache.slots(hubs)
    assert (slots >= 0).all()
    np.testing.assert_array_equal(cache.values[slots], GRAPH.nodes[hubs])


def test_a_store_that_shrinks_is_an_error(store, tmp_path):
    opened = Store(shutil.copy(store, tmp_path / "copy.h5"))
    os.truncate(opened.path, 10_000)
    with pytest.raises(heptrkx.InputError, match="the file changed"):
        list(
            read_in_order(
                iter([reading(opened, np.arange(999))]), ReadAhead(2), Dataset([opened], "")
            )
        )


def test_every_float16_is_widened_exactly():
    halves = np.arange(7 * 2**16).astype(np.uint16).view(np.float16).reshape(-1, 7)
    for table in (halves, halves.reshape(-1, 16)):  # without and with the CPU's instruction
        np.testing.assert_array_equal(row_copies.widened(table), table.astype(np.float32))


def test_it_is_planned_where_the_store_outgrows_the_budget(tmp_path):
    heptrkx.convert([power_law(100_000, 9, features=700)], tmp_path / "wide.h5")
    run = {"data.train": tmp_path / "wide.h5", "model.task": "node", "model.name": "sage"}
    run |= {"sampling.fanout": [2, 2], "runtime.engine": "fused"}
    assert heptrkx.plan(None, 1, run | {"runtime.memory_budget": "2GB"})["read_ahead"] == 0
    plan = heptrkx.plan(None, 1, run := run | {"runtime.memory_budget": "1050MB"})
    assert plan["read_ahead"] > 1 and plan["peak_memory_mb"] <= 1050
    with pytest.raises(heptrkx.InputError, match=r"sampling\.read_ahead=999 needs"):
        heptrkx.plan(None, 1, run | {"sampling.read_ahead": 999})


def test_a_run_that_reads_ahead_resumes_one_that_did_not(store, small, tmp_path, monkeypatch):
    small |= {"data.train": store, "data.valid": None, "model.task": "node", "model.name": "gcn"}
    small |= {"sampling.fanout": [3, 3], "train.max_steps": 7, "train.validate_epochs": 1}
    straight = heptrkx.train(None, small | {"output.dir": tmp_path / "straight"})
    train_until(3, small, monkeypatch)
    resumed = heptrkx.train(None, small | {"sampling.read_ahead": 3})
    assert losses(resumed["dir"]) == losses(straight["dir"])
