import dataclasses
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest

import heptrkx
from tests.support import random_graph

HOSTILE = '<img src=x onerror="alert(1)"> $\\frac & '
OF_TRAINING = {"loss", "validation", "time", "event_sizes"}


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.sources, self.tags = "", [], set()
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def names(result):
    return {Path(path).stem for path in result["plots"]}


@pytest.mark.slow
def test_one_page_holds_every_plot_and_names_stay_text(small, events, tmp_path):
    graphs = [dataclasses.replace(x, name=HOSTILE + x.name) for x in heptrkx.read_graphs(events)]
    heptrkx.convert(graphs, tmp_path / f"{HOSTILE}.h5")
    small |= {"data.train": tmp_path / f"{HOSTILE}.h5", "data.valid": None, "data.max_edges": 560}
    result = heptrkx.report(heptrkx.train(None, small | {"output.dir": tmp_path / HOSTILE})["dir"])
    of_tracks = {"tracks_pt", "tracks_eta", "tracks_size"}
    assert names(result) == OF_TRAINING | of_tracks | {"scores", "roc", "cut", "event"}
    assert all(Path(path).read_bytes().startswith(b"\x89PNG") for path in result["plots"])
    page = Parsed(result["page"])
    assert [source[:22] for source in page.sources] == ["data:image/png;base64,"] * 11
    assert "script" not in page.tags
    assert page.text.count(HOSTILE) == 4  # the title, the heading, the data and the event
    assert "are over the threshold" in page.text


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
    assert names(result) == {path.stem for path in Path(run).glob("report/*.png")}
    assert "own.h5: no such file" in Parsed(result["page"]).text


@pytest.mark.slow
def test_a_node_task(small):
    result = heptrkx.report(heptrkx.train(None, small | {"model.task": "node"})["dir"])
    assert names(result) == OF_TRAINING
    assert "accuracy" in Parsed(result["page"]).text
