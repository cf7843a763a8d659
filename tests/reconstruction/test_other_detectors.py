"""Raw events that are not as TrackML's usually are."""

import pandas as pd
import pytest

import heptrkx
from tests.support import suggested


@pytest.fixture
def raw(tmp_path):
    heptrkx.simulate(tmp_path / "raw", events=2, particles=200, raw=True)
    return tmp_path / "raw"


def edit(raw, pattern, change):
    for path in raw.glob(pattern):
        change(pd.read_csv(path)).to_csv(path, index=False)


def build(raw, settings=()):
    return heptrkx.build_graphs(raw, raw.parent / "s.h5", None, settings, overwrite=True)


def test_volumes_that_are_not_trackmls_are_kept_and_counted(raw):
    usual = build(raw)
    edit(raw, "*-hits.csv", lambda table: table.replace({"volume_id": {7: 21, 9: 22}}))
    found = build(raw)
    assert found["kept_hits"] == found["raw_hits"]
    assert found["true_edges"] == pytest.approx(usual["true_edges"], rel=0.02)
    barrel_only = build(raw, {"build.layer_pairs": [[8, 2, 8, 4], [8, 4, 8, 6], [8, 6, 8, 8]]})
    share = barrel_only["true_edges"] / usual["true_edges"]
    assert barrel_only["efficiency"] == pytest.approx(share * usual["efficiency"])
    assert share < 0.8


def test_trackmls_ids_at_other_radii_do_not_get_its_table(raw, caplog):
    edit(raw, "*-hits.csv", lambda table: table.assign(x=table.x * 2, y=table.y * 2))
    build(raw)
    assert "not of TrackML's detector, so the layer pairs are learned" in caplog.text


def test_an_event_with_a_header_and_no_rows_is_an_empty_event(raw):
    edit(raw, "event000000000-*.csv", lambda table: table[:0])
    assert build(raw)["graphs"] == 2
    empty, full = heptrkx.read_graphs(raw.parent / "s.h5")
    assert (empty.n_nodes, empty.n_edges) == (0, 0)
    assert full.n_edges > 0


@pytest.mark.parametrize(("unit", "mm"), [("m", 1000), ("cm", 10)])
def test_hits_in_other_units_are_refused_with_the_setting_that_reads_them(raw, unit, mm):
    usual = build(raw)
    edit(raw, "*-hits.csv", lambda table: table.assign(**{x: table[x] / mm for x in "xyz"}))
    edit(raw, "*-particles.csv", lambda table: table.assign(vz=table.vz / mm))
    with pytest.raises(heptrkx.InputError, match=f"-hits.csv: .*look like {unit} ") as refusal:
        build(raw)
    assert build(raw, suggested(refusal.value))["efficiency"] == usual["efficiency"]
