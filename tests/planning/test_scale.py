"""What the plan chooses where the user leaves the recipe open."""

import itertools

import pytest

import heptrkx

EVENTS = {"simulation.events": 44, "simulation.particles": 450, "simulation.spread": 0.1}
EVENTS |= {"model.steps": 2}


def plan(ranks, **settings):
    return heptrkx.plan(
        None, ranks, EVENTS | {k.replace("__", "."): v for k, v in settings.items()}
    )


def test_one_rank_takes_ten_epochs_of_one_graph_a_step():
    found = plan(1)
    assert [found[key] for key in ("graphs_per_step", "epochs", "steps")] == [1, 10, 400]
    assert (found["optimiser"], found["learning_rate"]) == ("shampoo", 0.005)


def test_more_ranks_shorten_the_run_but_keep_enough_steps():
    plans = [plan(ranks) for ranks in (1, 2, 4, 8)]
    edges_of_a_rank = [each["epochs"] / (each["ranks"] * each["balance"]) for each in plans]
    assert all(later < 0.9 * earlier for earlier, later in itertools.pairwise(edges_of_a_rank))
    assert [each["steps"] for each in plans] == [400, 280, 220, 220]
    assert plans[0]["doubling_gain"] == pytest.approx(400 / 280)
    assert [each["learning_rate"] for each in plans] == [0.005, 0.006, 0.0067, 0.0067]


def test_past_the_graphs_that_help_ranks_share_them_if_they_may():
    found = plan(8)
    assert (found["graphs_per_step"], found["shared"], found["idle_ranks"]) == (4, 40, 0)
    assert plan(8, batching__share_graphs=False)["graphs_per_step"] == 8
    assert plan(8, train__max_steps=50)["graphs_per_step"] == 8


def test_the_graphs_a_step_fix_the_rest_on_any_number_of_ranks():
    one, eight = (plan(ranks, batching__graphs_per_step=8) for ranks in (1, 8))
    assert all(one[key] == eight[key] for key in ("steps", "learning_rate", "optimiser"))
    assert one["epochs"] > 30


def test_what_is_given_wins_and_too_few_steps_are_warned_of(caplog):
    given = {"train__epochs": 10, "train__learning_rate": 0.001, "train__optimiser": "SGD"}
    found = plan(8, batching__share_graphs=False, **given)
    assert (found["steps"], found["learning_rate"], found["optimiser"]) == (50, 0.001, "sgd")
    assert "10 epochs are only 50 steps" in caplog.text and "train.epochs=38" in caplog.text


def test_many_passes_over_few_edges_are_left_to_adam():
    assert plan(1, train__epochs=11)["optimiser"] == "shampoo"
    assert (
        plan(1, train__epochs=40)["optimiser"] == plan(8, train__epochs=40)["optimiser"] == "adam"
    )
    assert plan(1, train__epochs=40, train__optimiser="shampoo")["optimiser"] == "shampoo"


def test_the_original_model_keeps_its_recipe():
    found = plan(8, model__name="heptrkx")
    assert [found[key] for key in ("graphs_per_step", "epochs")] == [8, 10]
    assert (found["optimiser"], found["learning_rate"]) == ("adam", 5e-4)
