"""The dynamic program against a closed form, another package, and brute force."""

import itertools
import math
import random

import pytest
from graphs import chain, simulate

from minigrad.planners import Limits, measure, optimal
from minigrad.planners.plan import make_plan

SIZE = 4_096


def binomial(n, slots):
    """Plain forward steps needed to reverse n steps with these slots, the input's included."""
    r = next(r for r in range(n + 1) if math.comb(slots + r, slots) >= n)
    return r * n - math.comb(slots + r, slots + 1)


def replays(n, slots):
    # The input's slot is no part of a rise, and a step in progress needs two buffers of its own.
    graph = chain([SIZE] * n)
    plan = make_plan(graph, "optimal", budget=(slots - 1 + 2) * SIZE)
    return len(plan.schedule) - len(graph.steps)


def test_the_closed_form_itself():
    assert [binomial(10, 3), binomial(100, 5), binomial(1000, 10)] == [15, 316, 3636]


@pytest.mark.parametrize(("n", "slots"), [(2, 1), (10, 1), (10, 3), (17, 2), (35, 4), (100, 5)])
def test_equal_chains_match_the_closed_form(n, slots):
    assert replays(n, slots) == binomial(n, slots) - (n - 1)


@pytest.mark.parametrize(("n", "slots"), [(10, 3), (23, 2), (40, 6)])
def test_equal_chains_match_checkpoint_schedules(n, slots):
    package = pytest.importorskip("checkpoint_schedules")
    steps = 0
    for action in package.MultistageCheckpointSchedule(n, slots, 0):
        if isinstance(action, package.Forward):
            steps += action.n1 - action.n0
        if isinstance(action, package.EndReverse):
            break
    assert replays(n, slots) == steps - n - (n - 1)


def nested_schedules(graph):
    """Before each derivative, replay any run of steps that ends in what it reads, or none.

    Nested means that once a run has started from a value, no later run makes that value again.
    """
    n = graph.forward
    stops = sorted({step.reads[0] + 1 for step in graph.steps[n:] if step.reads})
    for starts in itertools.product(*(range(stop + 1) for stop in stops)):
        runs = dict(zip(stops, starts))
        if any(runs[a] < runs[b] <= a for a, b in itertools.combinations(stops, 2)):
            continue
        schedule = list(range(n))
        for number in range(n, 2 * n):
            for value in graph.steps[number].reads:
                schedule += range(runs.pop(value + 1, n), value + 1)
            schedule.append(number)
        yield schedule


@pytest.mark.parametrize("seed", range(40))
def test_tiny_unequal_chains_match_brute_force(seed):
    rng = random.Random(seed)
    n = rng.randint(3, 6)
    sizes, works, gradients, scratch = ([rng.randint(1, 9) for _ in range(n)] for _ in range(4))
    saves = rng.choice(["input", "output", rng.choices(["input", "output"], k=n)])
    graph = chain([3 * size for size in sizes], works, saves, gradients, scratch)
    costs = [
        (max(simulate(graph, schedule)[0]), sum(graph.steps[i].work for i in schedule) - sum(works))
        for schedule in nested_schedules(graph)
    ]
    for budget in sorted({rise for rise, _ in costs}):
        found = measure(graph, optimal(graph, Limits(budget)))
        assert found.rise <= budget
        assert found.recompute == min(work for rise, work in costs if rise <= budget) / sum(works)
    for cap in 0, 0.4, 1, math.inf:
        found = measure(graph, optimal(graph, Limits(max_recompute=cap)))
        assert found.rise == min(rise for rise, work in costs if work / sum(works) <= cap)
