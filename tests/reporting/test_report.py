import dataclasses
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import heptrkx
from tests.support import random_graph

HOSTILE = '<img src=x onerror="alert(1)"> $\\frac & '
OF_TRAINING = {"loss", "validation", "time", "event_sizes"}
OF_SCORES = {"scores", "roc", "cut"}
OF_TRACKS = {"stages"} | {
    f"{rate}_{axis}"
    for rate in ("tracks", "fakes", "duplicates")
    for axis in ("pt", "eta", "length", "size")
}


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.sources, self.tags = "", [], []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def names(result):
    return {Path(path).stem for path in result["plots"]}


@pytest.mark.slow
def test_one_page_holds_every_plot_and_names_stay_text(small, events, tmp_path):
    graphs = [dataclasses.replace(x, name=HOSTILE + x.name) for x in heptrkx.read_graphs(events)]
    heptrkx.convert(graphs, data := tmp_path / f"{HOSTILE}.h5")
    small |= {"data.train": data, "data.valid": None, "data.max_edges": 560}
    small |= {"train.max_steps": 60, "train.validate_epochs": 10}
    summary = heptrkx.train(None, small | {"output.dir": tmp_path / HOSTILE})
    result, tracks = heptrkx.report(summary["dir"]), summary["valid"]["tracks"]
    assert names(result) == OF_TRAINING | OF_SCORES | OF_TRACKS | {"event"}
    for key, start in (("plots", b"\x89PNG"), ("pdfs", b"%PDF")):
        assert all(Path(path).read_bytes().startswith(start) for path in result[key])
    page = Parsed(result["page"])
    assert page.tags.count("svg") == len(result["plots"]) and not {"script", "img"} & {*page.tags}
    beside = {Path(path).name for key in ("plots", "pdfs", "tables") for path in result[key]}
    assert set(page.sources) == beside
    assert page.text.count(HOSTILE) == 5  # the title, the heading, the data twice, and the event
    for said in ("latest checkpoint, of step 60", "3 or more layers", "over the threshold"):
        assert said in page.text

    folder = Path(result["page"]).parent
    for axis in ("pt", "eta", "length", "size"):
        rows = pd.read_csv(folder / f"tracks_{axis}.csv")
        assert rows["count"].sum() == tracks["particles"]
        assert np.average(rows.efficiency, weights=rows["count"]) == approx(tracks["efficiency"])
    rows = pd.read_csv(folder / "fakes_length.csv")
    assert np.average(rows.fake_rate, weights=rows["count"]) == approx(tracks["fake_rate"])
    drawn = pd.read_csv(folder / "event.csv").groupby("kind").line.nunique()
    assert drawn["found"] == round(tracks["efficiency"] * tracks["particles"]) > 0
    assert drawn.get("fake", 0) == round(tracks["fake_rate"] * tracks["candidates"])

    seen = heptrkx.report(summary["dir"], data, output=tmp_path / "again")["notes"]
    assert seen == ["The run was trained on 6 of the graphs that it is measured on here."]


@pytest.mark.slow
def test_the_page_says_what_it_lacks(small, events, tmp_path):
    own = shutil.copy(events, tmp_path / "own.h5")
    run = heptrkx.train(None, small | {"data.train": own, "data.valid": own})["dir"]
    own.unlink()
    heptrkx.convert(
        [random_graph(9, 5, labels=[0] * 5), random_graph(1, 0, 1)], tmp_path / "bare.h5"
    )
    result = heptrkx.report(run, tmp_path / "bare.h5")
    assert names(result) == OF_TRAINING | {"scores", "event"}
    assert "no particle ids" in Parsed(result["page"]).text
    result = heptrkx.report(run)
    assert names(result) == {path.stem for path in Path(run).glob("report/*.pdf")}
    assert "own.h5: no such file" in Parsed(result["page"]).text


@pytest.mark.slow
def test_a_node_task(small):
    result = heptrkx.report(heptrkx.train(None, small | {"model.task": "node"})["dir"])
    assert names(result) == OF_TRAINING | OF_SCORES
    assert "accuracy" in Parsed(result["page"]).text
