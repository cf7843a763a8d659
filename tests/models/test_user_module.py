import numpy as np
import pytest

import heptrkx
from tests.support import last_checkpoint, losses

pytestmark = pytest.mark.cpu


def test_a_graph_nets_module_trains_and_evaluates(small, events):
    settings = small | {"model.name": "benchmarks.stock_model:StockModel", "train.max_steps": 12}
    summary = heptrkx.train(None, settings | {"train.learning_rate": 0.01})
    assert summary["engine"] == "fused"  # for any of our layers in it
    assert losses(summary["dir"])[-1] < losses(summary["dir"])[0]
    assert heptrkx.evaluate(summary["dir"], events).items() > summary["valid"].items()


def test_a_variable_without_gradient_stays_and_a_sparse_one_moves(small):
    summary = heptrkx.train(None, small | {"model.name": "tests.user_models:Awkward"})
    saved = last_checkpoint(summary["dir"])
    (unused,) = (value for name, value in saved.items() if name.endswith("unused"))
    np.testing.assert_array_equal(unused, 1)
    # The flat moments start with `unused`, then the embedding, of which radii reach four rows.
    moved = saved["optimiser/square"][: 3 + 5 * 8] > 0
    assert moved.tolist() == [False] * 3 + [True] * 32 + [False] * 8


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("no_such_package:Net", {}, "No module named 'no_such_package'"),
        ("tests.user_models:Absent", {}, "no attribute 'Absent'"),
        ("tests.user_models:Linear", {"outputs": 2}, "one logit an edge"),
    ],
)
def test_a_module_that_cannot_work_is_named(small, name, options, message):
    with pytest.raises(heptrkx.InputError, match=f"model.name {name}.*{message}"):
        heptrkx.train(None, small | {"model.name": name, "model.options": options})
