"""The docs' examples run, their links lead somewhere, and their lists are whole."""

import re
import shlex
import shutil

import pytest

import heptrkx
from heptrkx.cli import main
from tests.config_reference import PAGE, reference
from tests.support import ROOT

PAGES = [path for where in (".", "data", "docs") for path in sorted((ROOT / where).glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_the_config_reference_is_current():
    assert PAGE.read_text() == reference(), "run `python -m tests.config_reference`"


def test_every_public_name_is_documented_and_exists():
    for name in heptrkx.__all__:
        assert f"`{name}" in (ROOT / "docs/python.md").read_text()
        assert len(getattr(heptrkx, name).__doc__) > 20
    for name in heptrkx.layers.__all__:
        assert f"`layers.{name}" in (ROOT / "docs/python.md").read_text()
        assert "[E" in getattr(heptrkx.layers, name).__doc__


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


LONG_PAGES = ("any-detector.md", "physics.md")


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.extended] * (page.name in LONG_PAGES))
        for page in PAGES
        if blocks(page, "(?:sh|python)")
    ],
)
def test_examples(page, tmp_path, monkeypatch):
    for folder in ("data", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    commands = [line for block in blocks(page, "sh") for line in block.splitlines()]
    for code in blocks(page, "python"):
        if module := re.match(r"# (\w+\.py): (.*)", code):
            (tmp_path / module[1]).write_text(code)
            commands.append(f"{module[2]} --set train.max_steps=2 --set simulation.events=3")
        else:
            exec(code, {})
    for line in commands:
        program, *arguments = shlex.split(line, comments=True)
        assert (program, main(arguments)) == ("heptrkx", 0), line
