"""Any table of hits, as CSV or Parquet, and as people save it."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest

import heptrkx
from heptrkx import InputError
from heptrkx.data.tables.columns import Wanted, joined
from heptrkx.data.tables.csv_file import CsvFile
from tests.support import assert_same_graph, peak_of_reading, suggested

NAMED = {"event_id": "Evt", "x": "X mm", "y": "Y mm", "z": "Z mm", "layer_id": "Layer"}
NAMED |= {"particle_id": "Track"}
PLACED = {key: at for at, key in enumerate(NAMED)}


@pytest.fixture(scope="module")
def table():
    """Three events of eight straight tracks and a noise hit, in a barrel that is not TrackML's."""
    rng, rows = np.random.default_rng(0), []
    for event in (3, 5, 8):
        for track, (phi, slope) in enumerate(rng.uniform([-3, -1], [3, 1], (9, 2))):
            for layer, r in enumerate((45.5, 90.5, 140.5, 210.5) if track else (90.5,)):
                position = np.round([r * np.cos(phi), r * np.sin(phi), r * slope], 3)
                rows.append([event, *position, layer if track else 1, track and 2**60 + track])
    return pd.DataFrame(rows, columns=list(NAMED.values()))


def graphs_of(path, settings):
    heptrkx.build_graphs(path, path.parent / "s.h5", None, settings, workers=1, overwrite=True)
    return list(heptrkx.read_graphs(path.parent / "s.h5"))


@pytest.fixture(scope="module")
def clean(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "hits.csv"
    table.to_csv(path, index=False)
    return graphs_of(path, {"data.columns": NAMED})


def assert_clean(graphs, clean):
    for found, expected in zip(graphs, clean, strict=True):
        assert_same_graph(found, expected)


def test_a_table_with_an_event_column(clean):
    assert [graph.name for graph in clean] == [f"event00000000{x}" for x in (3, 5, 8)]
    for graph in clean:
        assert graph.labels.sum() == 8 * 3
        assert graph.node_columns["hit_id"].tolist() == list(range(33))
        assert graph.node_columns["particle_id"][:2].tolist() == [-1, 2**60 + 1]


def spaced(text):
    return "\n".join("".join(f"{x:>24}" for x in line.split(",")) for line in text.splitlines())


SAVED = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ",").encode(),
    "tabs in UTF-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "a BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac line ends": lambda text: text.replace("\n", "\r").encode(),
    "a title in Windows-1252": lambda text: f"Détecteur 7, essai\n\n{text}".encode("cp1252"),
    "empty rows": lambda text: text.replace("\n", "\n,,,,,\n").encode(),
    "comments": lambda text: f"# run 7\n{text}# end\n".encode(),
    "upper case": lambda text: text.upper().encode(),
    "quotes": lambda text: ('"' + text.replace(",", '","').replace("\n", '"\n"')[:-1]).encode(),
    "aligned columns": lambda text: spaced(text.replace(" mm", "_mm")).encode(),
    "a delimiter after some rows": lambda text: text.replace("0\n", "0,\n").encode(),
    "spaces after the commas": lambda text: text.replace(",", ", ").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("way", SAVED)
def test_however_it_is_saved_it_gives_the_same_graphs(table, clean, tmp_path, way, header):
    (tmp_path / "hits.csv").write_bytes(SAVED[way](table.to_csv(index=False, header=header)))
    settings = {"data.columns": NAMED if header else PLACED}
    assert_clean(graphs_of(tmp_path / "hits.csv", settings), clean)


def test_as_numpy_saves_it_with_every_id_a_float(table, clean, tmp_path):
    np.savetxt(tmp_path / "hits.txt", table.assign(Track=table.Track % 2**60), header="an export")
    graphs = graphs_of(tmp_path / "hits.txt", {"data.columns": PLACED})
    assert [x.labels.tolist() for x in graphs] == [x.labels.tolist() for x in clean]


def test_parquet_and_interleaved_events(table, clean, tmp_path):
    interleaved = table.iloc[np.argsort(np.arange(len(table)) % 33, kind="stable")]
    interleaved.to_parquet(tmp_path / "hits.parquet", row_group_size=10)
    assert_clean(graphs_of(tmp_path / "hits.parquet", {"data.columns": NAMED}), clean)


def test_a_file_an_event_with_the_usual_names_needs_no_setting(table, clean, tmp_path):
    (tmp_path / "raw").mkdir()
    for event, rows in table.set_axis(list(NAMED), axis=1).groupby("event_id"):
        rows.drop(columns="event_id").to_csv(tmp_path / f"raw/e{event}.csv", index=False)
    assert_clean(graphs_of(tmp_path / "raw", {}), clean)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda t: t.replace({"Track": {0: -1}}), "has particle_id -1"),
        (lambda t: t.assign(**{x: t[x] / 1000 for x in t if "mm" in x}), "units look like m"),
    ],
)
def test_a_refusal_ends_with_a_setting_that_works(table, clean, tmp_path, change, problem):
    change(table).to_csv(tmp_path / "hits.csv", index=False)
    with pytest.raises(InputError, match=f"hits.csv: .*{problem}") as refusal:
        graphs_of(tmp_path / "hits.csv", {"data.columns": NAMED})
    settings = {"data.columns": NAMED} | suggested(refusal.value)
    assert_clean(graphs_of(tmp_path / "hits.csv", settings), clean)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace("Layer", "Plane"), r"has no column Layer \(for layer_id\)"),
        (lambda text: text.replace("1152921504606846977", "1.15292E+18"), "line 3: particle_id"),
        (lambda text: text.replace(",1,0\n", ",,0\n"), "line 2: layer_id is empty"),
        (lambda text: text.replace("\n5,", "\n#DIV/0!,", 1), "line 35: event_id is '#DIV/0!'"),
        (lambda text: text.replace("\n5,", "\n5.000,", 1), "line 35: event_id is '5.000'"),
        (lambda text: text[:-23], "line 100: layer_id is empty or the line is truncated"),
        (lambda text: text.partition("\n")[0], "holds no"),
        (lambda text: text.replace("\n5,", '\n"5,', 1), "line 35 has an open quote"),
        (lambda text: text.replace(",1,0\n", ",1,0,7\n", 1), "line 2 has more cells"),
        (lambda text: re.sub(r"\n5,[^,]*", "\n5,", text, count=1), "line 35: x is empty"),
    ],
)
def test_a_bad_table_is_named_with_its_cause(table, tmp_path, change, cause):
    (tmp_path / "hits.csv").write_text(change(table.to_csv(index=False)))
    with pytest.raises(InputError, match=f"^{tmp_path}/hits.csv: .*{cause}"):
        graphs_of(tmp_path / "hits.csv", {"data.columns": NAMED})


def test_columns_that_are_left_unread_are_named_once(table, tmp_path, caplog):
    for name in "abc":
        table.set_axis(["shot", *"xyz", "layer_id", "trk"], axis=1).to_csv(tmp_path / f"{name}.csv")
    with pytest.raises(InputError, match="column shot seems to tell events apart") as refusal:
        heptrkx.inspect(tmp_path)
    assert heptrkx.inspect(tmp_path, None, {"data.columns.z": "z"})["events"] == 3
    assert caplog.messages == [
        "3 of 3 files: no column is read as event_id or particle_id, and these are not read at "
        "all: 0, shot, trk. If one of them is that: --set data.columns.event_id=NAME"
    ]
    found = heptrkx.inspect(tmp_path, None, suggested(refusal.value))
    assert found["events"] == 9


def test_ids_that_parquet_holds_as_inexact_floats_are_refused(table, tmp_path):
    table.astype({"Track": float}).to_parquet(tmp_path / "hits.parquet")
    with pytest.raises(InputError, match=r"hits\.parquet: Track is float64"):
        graphs_of(tmp_path / "hits.parquet", {"data.columns": NAMED})


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_no_row_is_lost_or_miscounted_where_a_block_ends(tmp_path, end):
    rows = [
        f'{at},{at / 8},"a{end}note"' if at % 7 == 0 else f"{at},{at / 8}," for at in range(200)
    ]
    wanted = Wanted({"a": int, "b": float}, "ab")
    (tmp_path / "t.csv").write_bytes(end.join(["a,b,note", *rows]).encode())
    for block in range(150, 170):
        found = joined(CsvFile(tmp_path / "t.csv", "ab", block).chunks(wanted))
        assert found["a"].tolist() == (8 * found["b"]).tolist() == list(range(200))
    (tmp_path / "t.csv").write_bytes(end.join(["a,b", *["1,2"] * 300, "1,x"]).encode())
    with pytest.raises(InputError, match="line 302: b is 'x'"):
        joined(CsvFile(tmp_path / "t.csv", "ab", 151).chunks(wanted))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_large_table_is_streamed(tmp_path, suffix):
    def peak(events):
        rows = np.arange(events * 1000)
        table = pd.DataFrame({"event_id": rows // 1000} | dict.fromkeys("xyz", rows + 0.123456))
        getattr(table, f"to_{suffix}")(tmp_path / f"{events}.{suffix}", index=False)
        return peak_of_reading(tmp_path / f"{events}.{suffix}", len(rows))

    assert peak(600) < 1.2 * peak(150)
