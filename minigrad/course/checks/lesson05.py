"""Checks for lesson 5."""

from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn
from minigrad.course.checking import Case, Exercise, Wrong
from minigrad.course.checking.chains import describe_cuts, run_chain, segments, why_unchecked
from minigrad.course.checking.memory import SUBLINEAR, expect_memory
from minigrad.course.checking.values import as_numbers, close, numbers, wrong_kind
from minigrad.course.checking.words import call, counted, show

bottom = Exercise("5.1", "The best number of segments", answer="best_segments")


def _cost(s: Any, n: Any, boundary: Any, inner: Any) -> Any:
    return s * boundary + n / s * inner


def _why_not_best(inputs: list[tuple[int, int, int]], got: list[np.ndarray]) -> str:
    """The search that gives all of these answers, or the formula that they are all close to."""
    n, boundary, inner = np.array(inputs, float).T
    s = np.arange(1, n.max() + 1)[:, None]  # a row for each s, and a column for each input
    costs = np.where(s <= n, _cost(s, n, boundary, inner), np.nan)
    best, real = np.nanargmin(costs, 0) + 1, np.sqrt(n * inner / boundary)
    floored = np.nanargmin(np.where(s <= n, s * boundary + n // s * inner, np.nan), 0) + 1
    searches = {
        "That is the cost. Return the s that has it.": np.nanmin(costs, 0),
        "That is the s with the largest cost.": np.nanargmax(costs, 0) + 1,
        "The search stops short of s = n, which is allowed.": np.minimum(best, n - 1),
        "That is the best s's place in a list, which starts from 0.": best - 1,
        "The cost has n / s, which is not rounded. You rounded it down, as `//` does.": floored,
        "The best s is always taken to be the last one tried.": n,
    }
    formulas = {
        "The real optimum is rounded one way, and the other neighbour can be better. Try both "
        "neighbours, and keep the cheaper.": real,
        "√n is best only when the two sizes are equal.": np.sqrt(n),
        "That is n / s, a segment's length. Or `boundary` and `inner` changed places.": n / real,
        "The square root is missing: the terms are equal where s² = n * inner / boundary.": real**2,
    }
    causes = [cause for cause, value in searches.items() if close(got, value, 1e-9)]
    off = {cause: np.clip(got, 1, n) - np.clip(value, 1, n) for cause, value in formulas.items()}
    return next(iter(causes + [cause for cause in off if (abs(off[cause]) < 1).all()]), "")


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
            raise wrong_kind(s, "one number")
        # The cost is convex, so a point that neither neighbour beats is the bottom.
        is_allowed = float(s) in range(1, n + 1)
        other = min(max(s - 1, 1), min(s + 1, n), key=lambda t: _cost(t, *x)) if is_allowed else s
        if is_allowed and _cost(other, *x) >= _cost(s, *x) - 1e-9:
            continue
        cause = _why_not_best(inputs, got)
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
    if whole.depth > 1:
        return "A checkpoint inside a checkpoint is recomputed twice. Use one level."
    count, longest = len(whole.inner), max(cut.length for cut in whole.inner)
    made = f"For {n} layers you made {describe_cuts(whole.inner)}."
    if longest > 1.3 * n**0.5:
        return f"{made} A long segment is all recomputed at once. Use about √n layers in each."
    if count > 1.3 * n**0.5:
        return f"{made} Each one keeps its input, so many short ones save little. Use about √n."
    return f"{made} That is about right. Does something else keep activations, as a list would?"


@square_root.part("gradients, memory and recomputation", points=2)
def _(run_in_segments: Any, case: Case) -> None:
    n = [64, case.integer(38, 47), case.integer(83, 97)][case.index]

    def target(layers: list[nn.Module], x: mg.Tensor) -> mg.Tensor:
        return mg.checkpoint_sequential(layers, round(n**0.5), x)

    runs = run_chain(run_in_segments, case, n, target)
    expect_memory(case, *runs, _why_too_high(case, n), slack=1.2, recompute=1)


unequal = Exercise(
    "5.3", "Better than equal segments", answer="segment_lengths", max_lines=5_000_000
)


def _as_lengths(got: Any, n: int) -> list[int]:
    """The answer as a list of whole lengths that add up to `n`."""
    what = f"segment_lengths({n})"
    if not isinstance(got, list | tuple | range | np.ndarray) or numbers(got).ndim != 1:
        raise wrong_kind(got, "a list of lengths")
    lengths = list(got)
    said = f"{what} is {show(lengths, 20)}"
    if any(length % 1 for length in lengths):
        raise Wrong(f"{said}, but lengths are whole numbers. Use `//`, `round` or `math.ceil`.")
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
    if len(lengths) == 1 or max(lengths) <= 2:
        cause = "A long segment is all recomputed at once, and short ones keep many checkpoints."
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

    def run(lengths: list[int], layers: list[nn.Module], h: mg.Tensor) -> mg.Tensor:
        for start, end in pairwise(accumulate(lengths, initial=0)):
            h = mg.checkpoint(nn.Sequential(*layers[start:end]), h)
        return h

    runs = run_chain(partial(run, lengths), case, n, partial(run, best))
    expect_memory(case, *runs, _why_not_lowest(lengths, best), slack=1.02, recompute=1)
    for n in [(1, 10, 11), (2, 20, 21), (3, 29, 35)][case.index]:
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
