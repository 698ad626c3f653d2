"""Checks for lesson 8."""

import weakref
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

import minigrad as mg
from minigrad.course.checking import Case, Exercise, Wrong, details
from minigrad.course.checking.chains import describe_cuts, run_chain, segments, why_unchecked
from minigrad.course.checking.memory import SUBLINEAR, expect_memory
from minigrad.course.checking.values import expect_formula, wrong_kind
from minigrad.course.checking.words import show

budgeting = Exercise("8.1", "How many slots?", answer="fewest_slots", max_lines=500_000)


@cache
def _reach(slots: int, repeats: int) -> int:
    """Place one checkpoint: what follows it has one slot fewer, what precedes it one run fewer."""
    if slots == 0 or repeats == 0:
        return 1
    return _reach(slots - 1, repeats) + _reach(slots, repeats - 1)


def _first(is_enough: Callable[[int, int, int], bool]) -> Callable[[int, int], int]:
    """A search for the smallest s from 1 for which `is_enough(s, n, r)`. It gives 0 for none."""
    return lambda n, r: next((s for s in range(1, 3000) if is_enough(s, n, r)), 0)


def _slips_in_slots() -> dict[str, Callable[[int, int], int]]:
    right = _first(lambda s, n, r: _reach(s, r) >= n)
    bound = "The bound is `math.comb(s + r, s)`"
    return {
        "One fewer is enough: a chain may be exactly as long as the bound.": (
            _first(lambda s, n, r: _reach(s, r) > n)
        ),
        "It is always one too many. The input's slot is among the s already, and the search must "
        "stop at the first s that is enough.": lambda n, r: right(n, r) + 1,
        "It is always one too few. The input's slot counts, and the bound must reach n.": (
            lambda n, r: right(n, r) - 1
        ),
        "That is the longest chain. Return its s.": lambda n, r: _reach(right(n, r), r),
        f"That is s + r, as if the bound were `comb(s, r)`. {bound}.": lambda n, r: right(n, r) + r,
        f"It allows one run too many. {bound}.": _first(lambda s, n, r: _reach(s, r + 1) >= n),
        f"That is the r-th root of n, which is only a rough guide. {bound}.": (
            _first(lambda s, n, r: s**r >= n)
        ),
        "s is doubled, which jumps over the smallest. Go up one at a time.": (
            lambda n, r: 2 ** (right(n, r) - 1).bit_length()
        ),
        "The search starts from 2, and one slot can be enough.": lambda n, r: max(right(n, r), 2),
    }


@budgeting.part("any length", points=1, cases=1)
def _(fewest_slots: Any, case: Case) -> None:
    inputs, right = [(1000, 3), (3, 3)], [17, 1]
    for place in range(6):
        slots, r = case.integer(3, 40), case.integer(2, 6)
        shortest, longest = _reach(slots - 1, r) + 1, _reach(slots, r)
        inputs.append(([case.integer(shortest, longest - 1), longest, shortest][place % 3], r))
        right.append(slots)
    inputs.append((300, 1))
    right.append(299)
    expect_formula(fewest_slots, inputs, right, _slips_in_slots())


nesting = Exercise(
    "8.2",
    "The cube root",
    answer="run_in_three_levels",
    forbid=[mg.checkpoint_sequential, *SUBLINEAR],
)


def _why_not_three_levels(case: Case, m: int) -> str:
    whole = segments(case.events)
    inner = [segment for group in whole.inner for segment in group.inner]
    if not inner:
        return why_unchecked(whole) or (
            f"You made {describe_cuts(whole.inner)}, and one level of checkpoints cannot go so "
            "low. Put checkpoints inside checkpoints."
        )
    if whole.depth > 2:
        return (
            f"Your checkpoints are nested {whole.depth} deep, and each level costs a forward pass. "
            "Two are enough: the third level is the layers themselves."
        )
    made = f"You made {describe_cuts(whole.inner)}, with {describe_cuts(inner)} inside."
    return f"{made} There should be m = {m} groups of {m * m} layers, each in segments of {m}."


@nesting.part("gradients, memory and recomputation", points=2, cases=2)
def _(run_in_three_levels: Any, case: Case) -> None:
    m = [6, 7][case.index]

    def target(layers: list[Any], x: mg.Tensor) -> mg.Tensor:
        inner = [layers[start : start + m * m] for start in range(0, m**3, m * m)]
        groups = [partial(mg.checkpoint_sequential, group, m) for group in inner]
        return mg.checkpoint_sequential(groups, m, x)

    try:
        runs = run_chain(run_in_three_levels, case, m**3, target)
    except Wrong as fault:
        if len(details(case.events, "layer")) == (m - 1) ** 3:
            raise Wrong(
                f"{fault} Your m is {m - 1}. `int` cuts the root down: use `round`."
            ) from None
        raise
    expect_memory(case, *runs, _why_not_three_levels(case, m), slack=1.15, recompute=2)


online = Exercise(
    "8.3", "A sequence of unknown length", answer="keep_checkpoints", max_lines=5_000_000
)


class State:
    """Stands for a hidden state. The check counts how many of them are alive."""

    def __init__(self, step: int) -> None:
        self.step = step

    def __repr__(self) -> str:
        return f"<state {self.step}>"


def _why_a_gap(steps: list[int], n: int, slots: int) -> str:
    gaps = np.diff(steps)
    if len(set(gaps)) <= 1 and n - steps[-1] > max(gaps, default=0):
        return (
            "They stop too soon. When the slots are full, make room: drop "
            "every second one, and go on at twice the stride."
        )
    if len(set(gaps)) == 1:
        return (
            f"They are evenly spread, but fill only {len(steps)} of the slots. Thin them only when "
            "one more would not fit, and only by half."
        )
    if gaps[0] > n / 2:
        return (
            "They crowd at the end, so it is the old ones that are dropped. Each time that you "
            "make room, the stride for new states must double, so that every second old one still "
            "fits it."
        )
    if (np.diff(gaps) >= 0).all():
        return "The later gaps are longer. When the stride grows, thin the old states to match it."
    return (
        "They are unevenly spaced. Every kept state should be a multiple of the stride, the newest "
        "too, and that lasts only if the stride doubles."
    )


def _try_sequence(keep_checkpoints: Any, n: int, slots: int) -> None:
    alive: weakref.WeakSet[State] = weakref.WeakSet()
    given = f"with {n} states and {slots} slots"

    def states() -> Iterator[State]:
        for step in range(n):
            if len(alive) > slots + 1:  # the one in hand, and the slots
                cause = (
                    f"They are {show(sorted(each.step for each in alive), 16)}. Make room *before* "
                    "you keep one more, by dropping every second one, and hold those nowhere else."
                )
                if len(alive) == step:
                    cause = (
                        "None has been dropped yet. Do not collect them all first: when the slots "
                        "are full, double the stride, and then drop what is not a multiple of it."
                    )
                raise Wrong(
                    f"{len(alive)} states are alive at step {step}, with {slots} slots. {cause}"
                )
            alive.add(state := State(step))
            yield state

    kept = keep_checkpoints(states(), slots)
    if not isinstance(kept, dict) or not all(isinstance(state, State) for state in kept.values()):
        raise wrong_kind(kept, "a dict whose values are the states")
    for key, state in kept.items():
        if key != state.step:
            raise Wrong(
                f"state {state.step} is under the key {show(key)}. Each key is the state's number "
                "in the whole sequence, counted from 0."
            )
    steps = sorted(kept)
    if len(kept) > slots:
        raise Wrong(f"{given}, {len(kept)} states were kept. Make room before you keep one more.")
    if 0 not in kept:
        raise Wrong(
            f"{given} you kept {steps}: state 0 is gone, and nothing can be recomputed without it."
        )
    gap, start = max((after - before, before) for before, after in pairwise([*steps, n]))
    if gap > max(2 * n / slots, 1):
        raise Wrong(
            f"{given} you kept {steps}. The gap after {start} is {gap}, and "
            f"{max(2 * n // slots, 1)} is allowed. {_why_a_gap(steps, n, slots)}"
        )


@online.part("the slots and the gaps", points=3, cases=10)
def _(keep_checkpoints: Any, case: Case) -> None:
    slots = case.integer(4, 12)
    lengths = [case.integer(200, 3000), slots * 32 + 1, slots * 16, case.integer(1, slots)]
    lengths.append((slots - 1) * 16 + 1)  # which just fills the slots
    _try_sequence(keep_checkpoints, lengths[case.index % 5], slots)
