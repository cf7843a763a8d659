"""What varies does so in one place. `make lint` checks the direction of imports."""

import ast
import re

import pytest

from heptrkx.specs.engines import ENGINES
from heptrkx.specs.models import MODELS
from heptrkx.specs.tasks import TASKS
from tests.support import ROOT

PACKAGE = ROOT / "heptrkx"


def sources(*but_in):
    paths = (path.relative_to(PACKAGE) for path in sorted(PACKAGE.rglob("*.py")))
    return {
        str(path): (PACKAGE / path).read_text()
        for path in paths
        if not str(path).startswith(but_in)
    }


def operands(node):
    for child in ast.iter_child_nodes(node):
        yield from getattr(child, "elts", [child])


def comparisons(code, names):
    """Those with one of `names` on either side, alone or in a collection."""
    return [
        ast.unparse(node)
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Compare | ast.MatchValue)
        and any(isinstance(x, ast.Constant) and x.value in names for x in operands(node))
    ]


def test_the_search_finds_comparisons():
    code = 'a = b == "xla"; c = d in ("tf", e); f = g["tf"]'
    assert comparisons(code, ENGINES) == ["b == 'xla'", "d in ('tf', e)"]


@pytest.mark.parametrize(
    ("folder", "names"), [("tasks", TASKS), ("models", MODELS), ("engines", ENGINES)]
)
def test_no_name_is_compared_outside_its_own_folder(folder, names):
    code = sources(folder, "specs", "settings")
    assert {path: found for path in code if (found := comparisons(code[path], names))} == {}


def test_all_cpp_is_in_native():
    assert [path for kind in ("cc", "h") for path in PACKAGE.rglob(f"*.{kind}")] == []


def test_only_the_store_knows_the_paths_in_its_file():
    path = re.compile(r"""["'](nodes|edges|particles|events)/""")
    assert [name for name, code in sources("data/store").items() if path.search(code)] == []
