"""The rules of a schedule: what it costs, when it frees, and which ones are refused."""

import random

import numpy as np
import pytest
from graphs import chain, random_graph, simulate
from hypothesis import given, settings
from hypothesis import strategies as st

from minigrad.planners import Limits, from_cuts, from_kept, from_sweeps
from minigrad.planners.build import prune
from minigrad.planners.greedy import Descent
from minigrad.planners.schedule import Graph, Step, frees, measure, validate


def with_random_replays(graph, rng):
    schedule = []
    for number in range(len(graph.steps)):
        earlier = [i for i in range(number) if graph.steps[i].replayable]
        schedule += rng.choices(earlier, k=rng.choice([0, 0, 1, 4])) if earlier else []
        schedule.append(number)
    return schedule


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(0, 10**6))
def test_measure_and_frees_follow_the_rules_read_literally(seed):
    graph = random_graph(seed)
    schedule = with_random_replays(graph, random.Random(seed))
    validate(graph, schedule)
    memory, freed = simulate(graph, schedule)
    profile = measure(graph, schedule)
    assert profile.memory.tolist() == memory
    assert profile.rise == max(memory)
    assert [sorted(values) for values in frees(graph, schedule)] == [sorted(v) for v in freed]
    work = [step.work for step in graph.steps]
    replayed = sum(work[number] for number in schedule) - sum(work)
    assert profile.recompute == replayed / max(sum(work[: graph.forward]), 1)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 10**6))
def test_pruning_leaves_only_replays_that_are_read(seed):
    graph = random_graph(seed)
    schedule = prune(graph, with_random_replays(graph, random.Random(seed)))
    validate(graph, schedule)
    profile = measure(graph, schedule)
    assert (profile.last_use > np.arange(len(schedule)))[profile.is_replay].all()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 10**6))
def test_a_descent_can_start_from_any_schedule_however_wasteful(seed):
    graph, limits = random_graph(seed), Limits()
    start = with_random_replays(graph, random.Random(seed))
    found = Descent(graph, limits).run(start)
    validate(graph, found.schedule.tolist())
    assert limits.rank(found) <= limits.rank(measure(graph, start))


def test_only_the_last_reader_overwrites():
    steps = (
        Step("a", nbytes=8),
        Step("b", (0,), 8, overwrites=(0,)),
        Step("c", (0, 1), 8, overwrites=(0, 1)),
    )
    assert measure(Graph(steps, 3, outputs=(2,)), [0, 1, 2]).memory.tolist() == [8, 16, 16]


def test_the_helpers_write_the_schedules_that_one_would_by_hand():
    graph = chain([1] * 6)  # step 6 is the derivative of 5 and reads 4, and so on down
    by_hand = [0, 1, 2, 3, 4, 5, 6, 7, 8, 0, 1, 9, 10, 11]
    assert from_cuts(graph, [3]) == by_hand
    assert from_kept(graph, [2, 3, 4]) == by_hand
    assert from_sweeps(graph, {3: 0}) == by_hand
    assert from_cuts(graph, []) == from_sweeps(graph, {}) == list(range(12))
    with pytest.raises(ValueError, match="from 0 to 6"):
        from_cuts(graph, [7])


def test_a_cut_keeps_a_value_that_only_a_replay_reads():
    graph = chain([1] * 6, saves=["output", "output", "input", "output", "output", "output"])
    assert not any(2 in step.reads for step in graph.steps[6:])
    assert from_cuts(graph, [3, 5]).count(2) == 1


@pytest.mark.parametrize(
    ("schedule", "reason"),
    [
        ([], "ends before step 0"),
        ([0, 1, 2], r"ends before step 3 \(da\)"),
        ([1, 0, 2, 3], r"position 0, step 1 \(loss\) comes before step 0"),
        ([0, 1, 2, 2, 3], "derivatives run only once"),
        ([0, 1, 1, 2, 3], "not replayable"),
        ([0, 1, 2, 3, 0], "after the last step"),
        ([0, 1, 2, 4], "4 is not a step number"),
        ([0, -1], "-1 is not a step number"),
        ([0, 1.0], "1.0 is not a step number"),
        ([0, "a"], "'a' is not a step number"),
    ],
)
def test_an_invalid_schedule_is_refused_with_the_reason(schedule, reason):
    steps = (Step("a"), Step("loss", (0,), replayable=False), Step("dloss"), Step("da"))
    with pytest.raises(ValueError, match=reason):
        validate(Graph(steps, 2, (1,)), schedule)
