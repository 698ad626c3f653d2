"""Each planner on plain-data graphs: it keeps the rules, the limits and its own promise."""

import math

import pytest
from graphs import chain, random_graph, simulate
from hypothesis import given, settings
from hypothesis import strategies as st

from minigrad import planners
from minigrad.errors import OutOfMemoryError
from minigrad.planners import Graph, Step, from_cuts
from minigrad.planners.limits import LONG
from minigrad.planners.plan import make_plan

SEARCHING = ["grid", "genetic", "optimal", "greedy", "auto"]
ALL = ["sqrt", "log", *SEARCHING]
SIZE = 4_096


def funnel(n=40):
    """Values shrink along the chain, as in a convolutional network."""
    return chain([SIZE << (4 - 5 * i // n) for i in range(n)])


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.35, 1, 3]))
def test_plans_of_random_graphs_are_valid_and_ranked_as_promised(seed, cap):
    graph = random_graph(seed)
    plans = {name: make_plan(graph, name, max_recompute=cap) for name in SEARCHING}
    for plan in [*plans.values(), make_plan(graph, "sqrt"), make_plan(graph, "log")]:
        assert plan.rise == max(simulate(graph, plan.schedule)[0])
    for plan in plans.values():
        assert plan.recompute <= cap
        assert plans["auto"].rise <= plan.rise <= plan.plain_rise
    assert plans["genetic"].rise <= plans["grid"].rise


@pytest.mark.parametrize("strategy", ALL)
@pytest.mark.parametrize(
    "graph", [Graph((), 0), Graph((Step("f", nbytes=4),), 1, (0,)), chain([0, 0, 0]), chain([8])]
)
def test_graphs_with_nothing_to_save_run_plain(strategy, graph):
    plan = make_plan(graph, strategy)
    assert plan.rise == plan.plain_rise
    assert plan.recompute == 0 or strategy in ("sqrt", "log")


@pytest.mark.parametrize("n", [16, 256, 4_096])
def test_sqrt_and_log_hold_what_their_names_say(n):
    graph = chain([SIZE] * n)
    root, log = make_plan(graph, "sqrt"), make_plan(graph, "log")
    assert 2 * math.sqrt(n) - 2 <= root.rise / SIZE <= 2 * math.sqrt(n)
    assert root.recompute < 1
    assert log.rise / SIZE <= math.log2(n) + 1
    assert log.recompute <= math.log2(n) / 2


def test_each_search_improves_on_the_last_when_steps_are_unequal():
    rises = [make_plan(funnel(), name).rise for name in ("sqrt", "grid", "genetic", "auto")]
    assert rises == sorted(set(rises), reverse=True)


@pytest.mark.parametrize("strategy", SEARCHING)
def test_a_larger_budget_buys_less_recomputation(strategy):
    graph = funnel()
    plain = make_plan(graph, strategy, max_recompute=0).rise
    budgets = [plain // 2, plain * 3 // 4, plain]
    plans = [make_plan(graph, strategy, budget) for budget in budgets]
    assert all(plan.rise <= budget for plan, budget in zip(plans, budgets))
    assert plans[0].recompute > plans[1].recompute > plans[2].recompute == 0


def test_greedy_drops_the_values_that_are_cheap_to_make():
    graph = chain([SIZE] * 20, works=[100, 1] * 10)
    plan = make_plan(graph, "greedy", max_recompute=0.02)
    assert plan.rise <= 12 * SIZE < make_plan(graph, "grid", max_recompute=0.02).rise


def test_optimal_stays_good_on_a_chain_that_it_must_round():
    graph = chain([SIZE] * 512)
    assert make_plan(graph, "optimal").rise <= 1.1 * make_plan(graph, "sqrt").rise


def test_genetic_keeps_its_history_and_obeys_its_settings():
    def search(**settings):
        return make_plan(funnel(), planners.genetic(**settings))

    plan = search(generations=12, seed=1)
    rises = [earlier.rise for earlier in plan.history]
    assert len(rises) == 13
    assert rises == sorted(rises, reverse=True)
    assert rises[0] == make_plan(funnel(), "grid").rise > rises[-1] == plan.rise
    assert search(generations=12, seed=1) == plan != search(generations=12, seed=2)
    assert search(generations=12, seed=1, population=1) != plan
    assert make_plan(funnel(), planners.genetic) == make_plan(funnel(), "genetic")


@pytest.mark.parametrize("settings", [{"generations": -1}, {"population": 0}, {"population": 2.5}])
def test_genetic_refuses_bad_settings(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be an int of at least"):
        planners.genetic(**settings)


def test_a_callable_is_a_planner_and_has_no_cap():
    def from_the_start(graph):
        return planners.from_sweeps(graph, dict.fromkeys(range(1, graph.forward), 0))

    plan = make_plan(chain([SIZE] * 20), from_the_start)
    assert (plan.strategy, plan.rise) == ("from_the_start", 2 * SIZE)
    assert plan.recompute > 8
    with pytest.raises(ValueError, match=r"max_recompute=1\. The least that from_the_start found"):
        make_plan(plan.graph, from_the_start, max_recompute=1)


def test_a_bad_callable_is_refused_with_the_reason():
    with pytest.raises(TypeError, match="must return a list of step numbers, not None"):
        make_plan(funnel(), lambda graph: None)
    with pytest.raises(ValueError, match="derivatives included"):
        make_plan(funnel(), lambda graph: range(graph.forward))


@pytest.mark.parametrize("strategy", ALL)
def test_a_budget_that_cannot_be_met_states_one_that_can(strategy):
    graph = funnel(10)
    with pytest.raises(OutOfMemoryError, match=f"The least that {strategy} found") as error:
        make_plan(graph, strategy, budget=100)
    least = int(str(error.value).split("(")[1].split()[0].replace(",", ""))
    assert make_plan(graph, strategy, budget=least).rise <= least


@pytest.mark.parametrize("strategy", ["best", None, 3])
def test_an_unknown_strategy_lists_the_known_ones(strategy):
    with pytest.raises(ValueError, match=", ".join(ALL)):
        make_plan(funnel(), strategy)


@pytest.mark.parametrize("cap", [-1, math.nan, "1"])
def test_a_bad_cap_is_refused(cap):
    with pytest.raises(ValueError, match="max_recompute must be a number"):
        make_plan(funnel(), max_recompute=cap)


def test_a_plan_prints_a_summary():
    plan = make_plan(chain([SIZE] * 6), lambda graph: from_cuts(graph, [3]))
    assert repr(plan).splitlines() == [
        "Plan by <lambda> for 6 ops and 6 derivatives",
        "  rise       16.0 KiB, against 24.0 KiB with no replays",
        "  recompute  0.33 forward passes, in 2 replayed ops",
    ]


@pytest.mark.parametrize(("n", "shown"), [(20, False), (LONG + 1, True)])
def test_only_a_long_search_shows_progress(capsys, n, shown):
    make_plan(chain([SIZE] * n), planners.genetic(generations=2, population=1))
    assert capsys.readouterr().err.endswith("generation 2 of 2\n") == shown


@pytest.mark.full
@pytest.mark.parametrize("strategy", ALL)
def test_twenty_thousand_ops(strategy):
    n = 20_000
    assert make_plan(chain([SIZE] * n), strategy).rise <= 2.1 * math.sqrt(n) * SIZE
