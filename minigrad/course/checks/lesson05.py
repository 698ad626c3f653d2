"""Checks for lesson 5."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn
from minigrad.course.checking.case import Case, Wrong
from minigrad.course.checking.chains import (
    chain,
    describe_cuts,
    expect_chain,
    segments,
    why_unchecked,
)
from minigrad.course.checking.exercise import Exercise
from minigrad.course.checking.memory import (
    SUBLINEAR,
    expect_gradients,
    expect_memory,
    measure_backward,
)
from minigrad.course.checking.values import (
    as_numbers,
    close,
    numbers,
)
from minigrad.course.checking.words import call, counted, show

bottom = Exercise("5.1", "The best number of segments", answer="best_segments")


def _cost(s: Any, n: int, boundary: int, inner: int) -> float:
    return s * boundary + n / s * inner


def _slips_in_segments() -> dict[str, Callable[..., Any]]:
    def search(
        cost: Callable[..., float], choose: Any = min, beyond: int = 1
    ) -> Callable[..., int]:
        return lambda n, *sizes: choose(
            range(1, max(2, n + beyond)), key=lambda s: cost(s, n, *sizes)
        )

    best = search(_cost)
    return {
        "That is the cost. Return the s that has it.": lambda *x: _cost(best(*x), *x),
        "That is the s with the largest cost.": search(_cost, max),
        "The search stops short of s = n, which is allowed.": search(_cost, beyond=0),
        "The search stops at √n, and the best s can be anywhere up to n.": (
            lambda n, *x: min(best(n, *x), math.isqrt(n))
        ),
        "That is the best s's place in a list, which starts from 0.": lambda *x: best(*x) - 1,
        "That is the length of a segment, n / s. Return s.": lambda n, *x: n // best(n, *x),
        "The cost has n / s, which is not rounded. You rounded it down, as `//` does.": search(
            lambda s, n, boundary, inner: s * boundary + n // s * inner
        ),
        "The cost has n / s, which is not rounded. You rounded it up.": search(
            lambda s, n, boundary, inner: s * boundary + math.ceil(n / s) * inner
        ),
        "The cost is rounded, as `//` does. It need not be whole.": search(
            lambda s, n, boundary, inner: s * boundary + n * inner // s
        ),
        "`boundary` and `inner` have changed places.": lambda *x: best(x[0], x[2], x[1]),
        "The cost has n / (s * inner), where it should have (n / s) * inner.": search(
            lambda s, n, boundary, inner: s * boundary + n / (s * inner)
        ),
        "The best s is always taken to be the last one tried.": lambda n, *_: n,
    }


def _why_not_best(inputs: list[tuple[int, int, int]], got: list[np.ndarray]) -> str | None:
    """The formula that the answers are all within rounding of, if there is one."""
    n, boundary, inner = np.array(inputs, float).T
    real = np.sqrt(n * inner / boundary)
    formulas = {
        "The real optimum is rounded one way, and the other neighbour can be better. Try both "
        "neighbours, and keep the cheaper.": real,
        "√n is best only when the two sizes are equal.": np.sqrt(n),
        "`boundary` and `inner` have changed places under the root.": np.sqrt(n * boundary / inner),
        "The square root is missing: the two terms are equal where s² = n * inner / boundary.": (
            real**2
        ),
        "n is missing from under the root.": np.sqrt(inner / boundary),
        "`boundary` is missing from under the root.": np.sqrt(n * inner),
        "Only n is under the root, and inner / boundary belongs there too.": (
            np.sqrt(n) * inner / boundary
        ),
        "That is the length of a segment, n / s. Return s.": n / real,
    }
    for cause, value in formulas.items():
        if (abs(np.clip(got, 1, n) - np.clip(value, 1, n)) < 1).all():
            return cause
    return None


@bottom.part("any sizes", points=1, cases=1)
def _(best_segments: Any, case: Case) -> None:
    inputs = []
    for low, high in 2 * [(1, 1), (3, 9), (10, 20), (1000, 1000)]:
        boundary = case.integer(2, 9)
        inputs.append((case.integer(30, 400), boundary, boundary * case.integer(low, high)))
    inputs += [(17, 7, 5), (10, 1, 1), (4, 100, 1)]  # where rounding goes wrong
    got = [as_numbers(call("best_segments", *x), best_segments(*x)) for x in inputs]
    for x, s in zip(inputs, got):
        what, n = f"{call('best_segments', *x)} is {show(s)}", x[0]
        if s.ndim:
            raise Wrong(f"{what}, but must be one number.")
        # The cost is convex, so a point that neither neighbour beats is the bottom.
        is_allowed = float(s) in range(1, n + 1)
        other = min(max(s - 1, 1), min(s + 1, n), key=lambda t: _cost(t, *x)) if is_allowed else s
        if is_allowed and _cost(other, *x) >= _cost(s, *x) - 1e-9:
            continue
        causes = [
            cause
            for cause, slip in _slips_in_segments().items()
            if all(close(yours, slip(*given), 1e-9) for given, yours in zip(inputs, got))
        ]
        cause = causes[0] if causes else _why_not_best(inputs, got) or ""
        if is_allowed:
            costs = f"which costs {_cost(s, *x):.1f}; but {other:g} costs {_cost(other, *x):.1f}"
            raise Wrong(f"{what}, {costs}. {cause}".strip())
        if "neighbour" in cause:
            cause = "The formula's optimum can lie outside that range, so limit it."
            if 1 <= s <= n:
                cause = "That is the real optimum. Try its two whole neighbours."
        raise Wrong(f"{what}, but must be a whole number of segments from 1 to n. {cause}".strip())


square_root = Exercise(
    "5.2", "√n by hand", answer="run_in_segments", forbid=[mg.checkpoint_sequential, *SUBLINEAR]
)


def _why_too_high(case: Case, n: int) -> str:
    whole = segments(case.events)
    if cause := why_unchecked(whole):
        return cause
    count, longest = len(whole.inner), max(cut.length for cut in whole.inner)
    made = f"For {n} layers you made {describe_cuts(whole.inner)}."
    if longest > 1.3 * n**0.5:
        return f"{made} A long segment is all recomputed at once. Use about √n layers in each."
    if count > 1.3 * n**0.5:
        return f"{made} Each one keeps its input, so many short ones save little. Use about √n."
    return (
        f"{made} That is about right, so something else keeps activations alive, as a list would."
    )


@square_root.part("gradients, memory and recomputation", points=2)
def _(run_in_segments: Any, case: Case) -> None:
    n = [64, case.integer(38, 47), case.integer(83, 97)][case.index]
    model, x = chain(case, n)
    layers, weights = list(model), list(model.parameters())
    plain = measure_backward(lambda: model(x), weights)
    yours = measure_backward(lambda: run_in_segments(layers, x), weights)
    expect_chain(case, yours, plain, n)
    expect_gradients(yours, plain)
    target = measure_backward(lambda: mg.checkpoint_sequential(layers, round(n**0.5), x), weights)
    expect_memory(
        case,
        yours,
        target,
        plain,
        advice=_why_too_high(case, n),
        slack=1.2,
        max_recompute=1,
        advice_on_work="A checkpoint inside a checkpoint is recomputed twice. Use one level.",
    )


unequal = Exercise(
    "5.3", "Better than equal segments", answer="segment_lengths", max_lines=5_000_000
)


def _as_lengths(got: Any, n: int) -> list[int]:
    """The answer as a list of whole lengths that add up to `n`."""
    what = f"segment_lengths({n})"
    if got is None:
        raise Wrong(f"{what} is None. Is a `return` missing?")
    if not isinstance(got, list | tuple | range | np.ndarray) or numbers(got).ndim != 1:
        raise Wrong(f"return a list of lengths, not {show(got)}.")
    lengths = list(got)
    said = f"{what} is {show(lengths, 20)}"
    if not all(isinstance(length, int | np.integer) for length in lengths):
        raise Wrong(
            f"{said}, which holds floats, but lengths are integers. `/` and `math.sqrt` give "
            "floats, even whole ones: use `//`, `round` or `math.ceil`."
        )
    if sum(lengths) > n and lengths == sorted(set(lengths)) and lengths[-1] > n / 2:
        raise Wrong(f"{said}. Those are the places of the cuts. Return the lengths between them.")
    if any(length < 1 for length in lengths):
        raise Wrong(f"{said}, but each length must be 1 or more. Stop when the layers run out.")
    if sum(lengths) != n:
        cause = "The last segment must stop where the layers do."
        if sum(lengths) < n:
            cause = f"It leaves {counted(n - sum(lengths), 'layer')} in no segment."
        raise Wrong(f"the sum of {what} is {sum(lengths)}, not {n}: {show(lengths, 20)}. {cause}")
    return [int(length) for length in lengths]


def _peaks(lengths: list[int]) -> list[int]:
    """Segment i is recomputed while the i checkpoints before it are alive."""
    return [i + length for i, length in enumerate(lengths)]


def _why_not_lowest(lengths: list[int], best: list[int]) -> str:
    peaks, lowest = _peaks(lengths), max(_peaks(best))
    worst = int(np.argmax(peaks))
    steps = np.diff(lengths[:-1])
    if len(lengths) == 1:
        cause = "One segment is all recomputed at once."
    elif max(lengths) <= 2:
        cause = "So many short segments keep too many checkpoints."
    elif len(steps) and steps.min() >= 0 and lengths[-2] > lengths[0] + 1:
        cause = "Your long segments come last, when the most checkpoints are alive."
    elif max(lengths[:-1]) - min(lengths[:-1]) <= 1:
        cause = "They are about equal, but an early segment has room to be longer than a late one."
    elif lengths[-1] > lengths[-2] and worst == len(lengths) - 1:
        cause = "The layers left over are put last, when the most checkpoints are alive."
    elif worst == 0:
        cause = "The first segment is longer than it need be."
    else:
        cause = "The first segment is too short, or the lengths do not fall by just one each."
    return (
        f"Your lengths are {show(lengths, 20)}. {cause} Segment {worst + 1} is recomputed beside "
        f"{counted(worst, 'earlier checkpoint')}, which makes {max(peaks)} activations, and "
        f"{lowest} is possible."
    )


@unequal.part("gradients, memory and recomputation", points=3)
def _(segment_lengths: Any, case: Case) -> None:
    n = [78, int(case.rng.choice([47, 48, 50, 51, 53])), case.integer(106, 135)][case.index]
    lengths, best = _as_lengths(segment_lengths(n), n), np.diff(_best_cuts(n)).tolist()
    model, x = chain(case, n)
    layers, weights = list(model), list(model.parameters())

    def run(lengths: list[int]) -> mg.Tensor:
        h = x
        for start, end in pairwise(accumulate(lengths, initial=0)):
            h = mg.checkpoint(nn.Sequential(*layers[start:end]), h)
        return h

    plain = measure_backward(lambda: model(x), weights)
    yours = measure_backward(lambda: run(lengths), weights)
    target = measure_backward(lambda: run(best), weights)
    advice = _why_not_lowest(lengths, best)
    expect_memory(case, yours, target, plain, advice=advice, slack=1.02, max_recompute=1)
    for n in [(1, 10, 11), (2, 20, 21), (3, 29, 35)][case.index]:
        with case.leniently():
            lengths, best = _as_lengths(segment_lengths(n), n), np.diff(_best_cuts(n)).tolist()
            if max(_peaks(lengths)) > max(_peaks(best)):
                raise Wrong(f"for n = {n} it is not the best. {_why_not_lowest(lengths, best)}")


def _best_cuts(n: int) -> list[int]:
    """By search over all cuts: `best[j]` is the lowest peak for the last j layers, and its cuts."""
    best = [(0, [n])]
    for j in range(1, n + 1):
        peak, size = min((1 + max(size, best[j - size][0]), size) for size in range(1, j + 1))
        best.append((peak, [n - j, *best[j - size][1]]))
    return best[n][1]
