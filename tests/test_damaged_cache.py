"""Whatever is damaged in the cache is made again."""

import ctypes
import os

import pytest

import heptrkx
from heptrkx.system.cache import graph_code_digest
from heptrkx.system.cached_file import made_once
from heptrkx.system.compiler import load_target


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HEPTRKX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_store_with_a_zeroed_block(real_data, cache, caplog):
    data = sorted((real_data / "trackml-1gev/valid").iterdir())[:2]
    expected = heptrkx.inspect(data)
    (store,) = cache.glob("stores/*.h5")
    whole, times = store.read_bytes(), store.stat()
    store.write_bytes(whole[:70_000] + bytes(65_536) + whole[135_536:])
    os.utime(store, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert heptrkx.inspect(data) == expected
    assert "has been damaged, so it is made again" in caplog.text
    assert store.read_bytes()[70_000:135_536] == whole[70_000:135_536]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["truncated", "for another system"])
def test_a_library(tmp_path, cache, fault, monkeypatch):
    (source := tmp_path / "native").mkdir()
    (source / "answer.cc").write_text('extern "C" int answer() { return 42; }')
    project = "cmake_minimum_required(VERSION 3.18)\nproject(it CXX)\n"
    (source / "CMakeLists.txt").write_text(project + "add_library(answer SHARED answer.cc)\n")
    monkeypatch.setattr("heptrkx.system.compiler.NATIVE", source)
    load_target("answer", "it", str, {})
    (library,) = cache.glob("kernels/*.so")
    whole = library.read_bytes()
    if fault == "truncated":
        library.write_bytes(whole[: len(whole) // 3])
    else:  # whole, with its checksum, but for a machine of another kind
        made_once(library, lambda: library.write_bytes(whole[:18] + b"\2\0" + whole[20:]), True)
        with pytest.raises(OSError, match="answer"):
            ctypes.CDLL(str(library))
    assert load_target("answer", "it", ctypes.CDLL, {}).answer() == 42


@pytest.mark.parametrize("name", ["chain.py", "labelled_graphs.py", "graphs/truth.py"])
def test_graphs_are_outdated_by_a_change_to_the_chain(tmp_path, monkeypatch, name):
    monkeypatch.setattr("heptrkx.system.cache._PACKAGE", tmp_path)
    (path := tmp_path / "reconstruction" / name).parent.mkdir(parents=True)
    digests = set()
    for code in ("before", "after"):
        path.write_text(code)
        digests.add(graph_code_digest.__wrapped__())
    assert len(digests) == 2
