"""Checks for lesson 9. The right answers come from the library's own planning code."""

from collections import Counter
from collections.abc import Iterator, Sized
from dataclasses import replace
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn, planners
from minigrad.course.checking import Case, Exercise, Wrong, details
from minigrad.course.checking.chains import Layer
from minigrad.course.checking.memory import Run, expect_gradients, expect_memory, measure_backward
from minigrad.course.checking.values import as_numbers, close, expect, wrong_kind
from minigrad.planners import Graph, Step, build


def _graph(case: Case, skips: bool) -> Graph:
    """A chain of unequal values. Each derivative reads what its forward step read."""
    n, forward = case.integer(8, 14), []
    for i in range(n):
        reads = {i - 1} if i else set()
        if skips and i > 2 and i % 2:
            reads.add(case.integer(0, i - 2))
        forward.append(Step("op", tuple(sorted(reads)), nbytes=case.integer(10, 999), work=1))
    backward = [Step("derivative", step.reads, replayable=False) for step in reversed(forward)]
    return Graph((*forward, *backward), n)


def _telltale(graph: Graph) -> Graph:
    """The same graph with sizes of 1, 8, 64..., so each octal digit of a total counts one value."""
    forward = [replace(graph.steps[i], nbytes=8**i) for i in range(graph.forward)]
    return Graph((*forward, *graph.steps[graph.forward :]), graph.forward)


def _counts(total: Any, n: int) -> list[int]:
    """How often each of `_telltale`'s `n` values is in `total`; empty if it is no likely sum."""
    digits = [int(total) // 8**i % 8 for i in range(n)]
    return digits if 0 <= total < 8**n and max(digits) <= 4 else []


narrow = Exercise("9.1", "The bytes that cross a cut", answer="cut_bytes", forbid=[build.widths])


@narrow.part("a graph with skips", points=1)
def _(cut_bytes: Any, case: Case) -> None:
    graph = _graph(case, skips=True)
    n, sizes = graph.forward, [step.nbytes for step in graph.steps]
    cuts, right = range(1, n), build.widths(graph)[1:]

    def kept(start: int = 0, stop: int = n, edge: int = 0, collect: Any = set) -> list[Any]:
        """At each cut, the values below `cut + edge` that steps `cut + start` to `stop` read."""
        reads = [(i, value) for i in range(stop) for value in graph.steps[i].reads]
        return [collect(v for i, v in reads if v < cut + edge and i >= cut + start) for cut in cuts]

    skip = "A skip connection crosses the cut too."
    values: dict[str, list[Any]] = {
        f"That is the last value alone. {skip}": [[cut - 1] for cut in cuts],
        f"That is only what step `cut` reads. {skip}": [graph.steps[cut].reads for cut in cuts],
        "It is every value made before the cut. Count only those that a later forward step reads, "
        "and not a derivative. Stop at `graph.forward`.": kept(stop=len(sizes)),
        "A value with several readers is counted for each. It is kept once.": kept(collect=list),
        "It counts values that are made after the cut. Only earlier ones cross it.": kept(edge=n),
        "It counts the value of step `cut`, but the cut comes just before that step.": kept(edge=1),
        "It counts a value that no forward step reads after the cut.": kept(start=-1),
        "It misses what step `cut` itself reads. That step is after the cut.": kept(start=1),
        "Off by one: that is the cut just after step `cut`.": kept(start=1, edge=1),
    }
    mistakes = {cause: [sum(sizes[v] for v in vs) for vs in each] for cause, each in values.items()}
    mistakes["That is how many values cross. Add up their `nbytes`."] = list(map(len, kept()))
    mistakes["It adds up the values' numbers. Add up their `nbytes`."] = list(map(sum, kept()))
    mistakes["It adds up the readers' own sizes. What is kept is the value that is read."] = [
        sum(step.nbytes for step in graph.steps[cut:n] if min(step.reads) < cut) for cut in cuts
    ]
    got = [as_numbers("the result", cut_bytes(graph, cut)) for cut in cuts]
    expect("the list of your results for cut = 1, 2, 3...", got, right, mistakes, tolerance=0)


liveness = Exercise(
    "9.2",
    "Measure a schedule without running it",
    answer="bytes_alive",
    forbid=[planners.measure],
    max_lines=2_000_000,
)


def _miscounts_at(graph: Graph, schedule: list[int], at: int, got: list[int]) -> Iterator[str]:
    """Why each value that an answer counts wrongly at one position should be counted otherwise."""
    reads = [graph.steps[number].reads for number in schedule]
    for value, count in enumerate(got):
        made = max((i for i in range(at + 1) if schedule[i] == value), default=None)
        remade = [*schedule, value].index(value, at + 1)
        readers = [i for i in range(made or 0, remade) if value in reads[i]]
        waiting = [i for i in readers if i >= at]
        is_alive = made == at or (made is not None and bool(waiting))
        if count > 1:
            yield "A value is counted twice. It is one buffer, and a replay replaces the old copy."
        elif count and made is None:
            yield "A value is counted before it is made. It is alive only from its own step on."
        elif count and not is_alive:
            if remade < len(schedule):
                yield (
                    "A value that will be replayed is kept all along. Its first copy goes after "
                    "the last step that reads it before the replay."
                )
            elif not readers:
                yield "A value that no step reads is kept. It goes at once, after its own step."
            else:
                yield "A value is kept after the last step that reads it."
        elif is_alive and not count:
            if made == at:
                yield "A step's own value is missing. It is alive while the step runs."
            elif waiting == [at]:
                yield "A value goes too early. It is still alive while its last reader runs."
            else:
                reader = "derivative" if schedule[waiting[-1]] >= graph.forward else "later step"
                yield f"A value goes though a {reader} will still read it. Wait for the last."


def _sizes_by_position(bytes_alive: Any) -> bool:
    """Whether a replay gets the size of the step whose number is the replay's position."""
    steps = Step("a", ()), Step("b", (0,)), Step("c", (1,), nbytes=100), *2 * [Step("d", ())]
    got = bytes_alive(Graph(steps, 5), [0, 1, 0, 1, 2])  # c, the only size, is made last
    return got[1] < 100 <= max(got[2:4])


def _try_schedule(bytes_alive: Any, case: Case, replays: bool) -> None:
    graph = _graph(case, skips=case.index > 0)
    plain = range(len(graph.steps))
    cut = planners.from_kept(graph, [2]) if case.index == 2 else planners.from_cuts(graph, [3, 6])
    schedule = [int(number) for number in (cut if replays else plain)]
    right = planners.measure(graph, schedule).memory
    got = as_numbers("the result", bytes_alive(graph, schedule))
    if close(got, right, 0):
        return
    if got.ndim != 1:
        raise wrong_kind(got, "a list, with a number for each position")
    if len(got) != len(right):
        raise Wrong(
            f"the list has {len(got)} numbers for a schedule of {len(right)}. Go through the "
            "schedule, with its derivatives and its replays, and give one for each position."
        )
    sizes = np.array([graph.steps[number].nbytes for number in schedule])
    mistakes = {
        "Nothing is ever freed. A value goes after its last reader.": np.cumsum(sizes),
        "The list is in reverse order.": right[::-1],
        "It is measured after each step has freed its inputs. A value goes too early: it is still "
        "alive while its last reader runs.": np.r_[right[1:] - sizes[1:], 0],
    }
    if replays and _sizes_by_position(bytes_alive):
        raise Wrong(
            "a size is looked up by its position in the schedule. After a replay, that is not the "
            "step's number: position i runs `graph.steps[schedule[i]]`."
        )
    if (got < 0).any():
        raise Wrong("the total goes below zero: a value is freed more than once.")
    if not any(close(got, value, 0) for value in mistakes.values()):
        seen = enumerate(_counts(t, graph.forward) for t in bytes_alive(_telltale(graph), schedule))
        found = (cause for at, each in seen for cause in _miscounts_at(graph, schedule, at, each))
        mistakes = {cause: got for cause, _ in Counter(found).most_common(1)}
    expect("the list", got, right, mistakes, tolerance=0)


@liveness.part("with no replays", points=1)
def _(bytes_alive: Any, case: Case) -> None:
    _try_schedule(bytes_alive, case, replays=False)


@liveness.part("with replays", points=2)
def _(bytes_alive: Any, case: Case) -> None:
    _try_schedule(bytes_alive, case, replays=True)


PLANNERS = "auto", "genetic", "greedy", "grid", "log", "optimal", "sqrt"
planner = Exercise(
    "9.3",
    "A planner that counts the cost",
    answer="cheap_planner",
    forbid=[getattr(planners, name) for name in PLANNERS],
)
ALLOWANCE = 0.4


def _why_not_cheap(case: Case, graph: Graph, schedule: Any) -> str:
    """What a schedule spends its allowance on."""
    forward = graph.steps[: graph.forward]
    runs = Counter(int(number) for number in schedule)
    replays = {i: runs[i] - 1 for i in range(graph.forward) if runs[i] > 1}
    share = sum(forward[i].work * n for i, n in replays.items()) / sum(s.work for s in forward)
    dear = {i for i, step in enumerate(forward) if step.name == "matmul"}
    cheap = {i for i, step in enumerate(forward) if step.name == "tanh"}
    if details(case.events, "cuts"):
        return (
            f"It replays {share:.2f} of the work. Cutting into segments replays all that is in "
            "them, the costly products too, so it either saves little or is too much "
            "recomputation. Drop only the values that are cheapest to make again, with `from_kept`."
        )
    if not replays:
        return (
            "It replays nothing, so every value is kept. `allowance` is a share of the forward "
            "pass's work, and `from_kept` takes the values to keep, not those to drop."
        )
    said = (
        f"It replays {len(dear & set(replays))} of the {len(dear)} matrix products and "
        f"{len(cheap & set(replays))} of the {len(cheap)} tanh ops, which is {share:.2f} of the "
        "work."
    )
    if dear & set(replays) and not cheap & set(replays):
        return (
            f"{said} So it keeps the cheap values and drops the costly ones. Is the order "
            "reversed, or are the kept and the dropped swapped?"
        )
    if share > ALLOWANCE:
        return (
            f"{said} That is too much recomputation. Add up the work of what you drop, cheapest "
            "first, and stop at `allowance` times the work of the forward steps alone."
        )
    if dear & set(replays) and len(cheap & set(replays)) < len(cheap) * 0.7:
        return (
            f"{said} Dropping by size, by position or in whole segments wastes the allowance on "
            "products. Spend it on the values that are cheapest to make again, by work per byte."
        )
    return f"{said} It stops before the allowance of {ALLOWANCE} is spent. Go on dropping values."


@planner.part("gradients, memory and recomputation", points=3, cases=2)
def _(cheap_planner: Any, case: Case) -> None:
    depth, width = case.integer(8, 10), 384
    model = nn.Sequential(*(Layer(case, width, number) for number in range(depth)))
    frozen, x = case.normal(width, width) / width**0.5, case.normal(64, width)

    def network(h: mg.Tensor) -> mg.Tensor:
        for layer in model:
            h = layer(h @ frozen).tanh().tanh().tanh()
        return (h * h).mean()

    def planned(strategy: Any, **limits: Any) -> Run:
        step = mg.sublinear(network, strategy, **limits)
        return measure_backward(lambda: step(x), model.parameters())

    planned_for: list[Any] = []

    def strategy(graph: Graph) -> Any:
        schedule = cheap_planner(graph, ALLOWANCE)
        if isinstance(schedule, Sized) and len(schedule) < len(graph.steps):
            raise Wrong(
                "that is too short to be a schedule, which lists every step. If it is your kept "
                "values or your cuts, pass it through `planners.from_kept` or `from_cuts`."
            )
        planned_for[:] = graph, schedule
        return schedule

    plain = measure_backward(lambda: network(x), model.parameters())
    yours = planned(strategy)
    target = planned("greedy", max_recompute=ALLOWANCE)
    expect_gradients(yours, plain)
    advice = _why_not_cheap(case, *planned_for)
    expect_memory(case, yours, target, plain, advice, slack=1.25, recompute=ALLOWANCE)
