"""Checks for lesson 1. Every right answer comes from finite differences or a closed form."""

import math
from collections.abc import Callable
from itertools import combinations, product
from typing import Any

import numpy as np

from minigrad.course.checking import Case, Exercise, Unexplained, Wrong
from minigrad.course.checking.values import as_numbers, close, expect, numbers, unpack, wrong_kind
from minigrad.course.checking.words import call, show, spans

H = 1e-6  # the step of a finite difference


def numerical_gradient(f: Callable[[np.ndarray], float], x: np.ndarray) -> np.ndarray:
    """The gradient of `f` at `x`, by central differences."""
    steps = H * np.eye(x.size).reshape(x.size, *x.shape)
    return np.array([(f(x + step) - f(x - step)) / (2 * H) for step in steps]).reshape(x.shape)


by_hand = Exercise("1.1", "A backward pass by hand", answer="gradients_by_hand", unneeded=["out"])


def _slips_by_hand(a: float, b: float) -> dict[str, np.ndarray]:
    """The two gradients that each single slip gives. A gradient is a sum over paths."""
    p, s = a * b, a * b + b
    t = math.tanh(s)
    slopes = {"out-t": a, "out-a": t, "t-s": 1 - t * t, "s-p": 1, "s-b": 1, "p-a": b, "p-b": a}

    def paths(changes: dict[str, float]) -> np.ndarray:
        """A row for `a` and one for `b`, with what each of its two uses passes back."""
        d = slopes | changes
        to_s = d["out-t"] * d["t-s"]
        to_p = to_s * d["s-p"]
        return np.array([[to_p * d["p-a"], d["out-a"]], [to_p * d["p-b"], to_s * d["s-b"]]])

    once = "Only one of its two uses is counted. Where a value is used twice, gradients add"
    tanh = "The slope of tanh is 1 - t * t, where t is its output"
    other = "a product passes to each factor the gradient times the *other* factor."
    chain = "passes back its slope alone. The chain rule multiplies that by its result's gradient."
    changes: dict[str, dict[str, float]] = {
        f"{once}: `p = a * b` is missing, for a.": {"p-a": 0},
        f"{once}: `p = a * b` is missing, for b.": {"p-b": 0},
        f"{once}: `p = a * b` is missing, for both.": {"s-p": 0},
        f"{once}: `out = t * a` is missing.": {"out-a": 0},
        f"{once}: `s = p + b` is missing.": {"s-b": 0},
        f"{once}: `p = a * b` has overwritten the other use, for both.": {"out-a": 0, "s-b": 0},
        "The gradient passed through tanh unchanged. Multiply by its slope, 1 - t * t.": {"t-s": 1},
        f"{tanh}. You used its input, s.": {"t-s": 1 - s * s},
        f"{tanh}. You took tanh of t again.": {"t-s": 1 - math.tanh(t) ** 2},
        f"{tanh}. The square is missing.": {"t-s": 1 - t},
        f"{tanh}. Are brackets missing? The gradient multiplies all of it.": {"t-s": 1 - t * t / a},
        "The gradient of t is taken as 1, but `out = t * a` passes `a` back to it.": {"out-t": 1},
        f"In `out = t * a` the factors are swapped: {other}": {"out-t": t, "out-a": a},
        f"In `p = a * b` the factors are swapped: {other}": {"p-a": a, "p-b": b},
        f"`p = a * b` is treated as a sum: {other}": {"p-a": 1, "p-b": 1},
        "`s = p + b` is a sum, which passes its gradient on unchanged.": {"s-p": b, "s-b": p},
        f"`p = a * b` {chain}": {"s-p": 1 / (a * (1 - t * t))},
    }
    right = paths({}).sum(axis=1)
    return {cause: paths(change).sum(axis=1) for cause, change in changes.items()} | {
        "The two are swapped. Return the gradient of a first.": right[::-1],
        "The backward pass starts from the value of `out`. Its gradient is 1.": right * t * a,
    }


@by_hand.part("both gradients", points=1, cases=4)
def _(gradients_by_hand: Any, case: Case) -> None:
    a, b = case.integer(20, 45) / 100, case.integer(55, 90) / 100
    if case.index % 2:
        a, b = b, a
    right = numerical_gradient(lambda x: math.tanh(x[0] * x[1] + x[1]) * x[0], np.array([a, b]))
    got = as_numbers("the result", unpack(gradients_by_hand(a, b), "grad_a", "grad_b"))
    try:
        expect(call("gradients_by_hand", a, b), got, right, _slips_by_hand(a, b))
    except Unexplained as fault:
        is_right = [close(yours, due) for yours, due in zip(got, right)]
        where = "Both are wrong, so start with the lines that they share: `out`, `t` and `s`."
        if close(got[0] - math.tanh(a * b + b), got[1] / (1 + a) * b):
            where = "The gradient of s is wrong. It is that of t, which is a, times 1 - t * t."
        if any(is_right):
            name = "ab"[is_right.index(False)]
            where = f"Only {name}'s is wrong, so look at the two lines that read `{name}`."
        raise Unexplained(f"{fault} {where}") from None


broadcasting = Exercise("1.2", "Undoing a broadcast", answer="unbroadcast", max_lines=20_000)


def _why_not_unbroadcast(got: np.ndarray, grad: np.ndarray, shape: tuple) -> str | None:
    """Find which axes of `grad` were reduced, and how, by trying them all."""
    added = grad.ndim - len(shape)
    stretched = [added + i for i, size in enumerate(shape) if size != grad.shape[added + i]]
    due = {*range(added), *stretched}
    ways: dict[str, Callable[..., Any]] = {
        "": np.sum,
        "It is a mean over the copies. The gradients of a value's uses add up.": np.mean,
    }
    choices = [c for n in range(grad.ndim + 1) for c in combinations(range(grad.ndim), n)]
    found = [
        (cause, set(axes))
        for cause, reduce in ways.items()
        for axes in choices
        if close(got.ravel(), np.ravel(reduce(grad, axes)))
    ]
    if not found:
        return None
    cause, summed = found[0]
    summed |= {axis for axis in due if grad.shape[axis] == 1}  # such a sum changes no number
    if cause:
        return cause
    if summed == due:
        if got.ndim > len(shape):
            return "The sums are right, but an added axis is still there, with length 1. Drop it."
        return "An axis of length 1 is lost. Sum a stretched axis with `keepdims=True`."
    did = f"You summed over axis {spans(sorted(summed))}." if summed else "Nothing was summed."
    if extra := summed - due:
        advice = "Shapes line up from the right, so the added axes come first."
        if not added:
            advice = "Only an axis where `shape` has a 1 was. The axes move down if one is removed."
        return f"{did} But axis {min(extra)} of `grad` was not broadcast. {advice}"
    axis = min(due - summed)
    if axis < added:
        return f"{did} Broadcasting added axis {spans(range(added))}: sum over each that it added."
    return (
        f"{did} Axis {axis} of `grad` was stretched from length 1. Shapes line up from the right."
    )


def _try_shapes(unbroadcast: Any, case: Case, shape: tuple, stretched: tuple) -> None:
    grad = case.rng.standard_normal(stretched)
    right = numerical_gradient(lambda x: float((x * grad).sum()), np.zeros(shape))
    what = f"the result for a gradient of shape {stretched} and shape={shape}"
    got = as_numbers(what, unbroadcast(grad.copy(), shape))
    cause = None if close(got, right) else _why_not_unbroadcast(got, grad, shape)
    expect(what, got, right, {cause: got} if cause else {})


@broadcasting.part("added axes", points=1, cases=5)
def _(unbroadcast: Any, case: Case) -> None:
    m, n = case.integer(2, 4), case.integer(5, 6)
    pairs = [((n,), (m, n)), ((n,), (m, n, n)), ((), (m, n)), ((m, n), (m, n)), ((n,), (1, n))]
    _try_shapes(unbroadcast, case, *pairs[case.index])


@broadcasting.part("stretched axes", points=1, cases=6)
def _(unbroadcast: Any, case: Case) -> None:
    m, n = case.integer(2, 4), case.integer(5, 6)
    pairs = [((m, 1), (m, n)), ((1, n), (n, n)), ((1, m, 1), (2, m, n)), ((m, 1), (m, m, n))]
    pairs += [((1, n), (m, m, n)), ((1,), (m, n))]
    _try_shapes(unbroadcast, case, *pairs[case.index])


ordering = Exercise("1.3", "Backward with no clock and no recursion", answer="backpropagate")


Wiring = list[list[tuple[int, float]]]  # for each node, its inputs' numbers and slopes


class Node:
    """A node that counts how often the graph is read, to stop a walk along every path."""

    def __init__(
        self, name: str, inputs: list[tuple["Node", float]], reads_left: list[int]
    ) -> None:
        self._name, self._inputs, self._reads_left = name, inputs, reads_left

    @property
    def inputs(self) -> list[tuple["Node", float]]:
        """The pairs (input, slope). Raises `Wrong` once the graph has been read too often."""
        self._reads_left[0] -= 1
        if self._reads_left[0] < 0:
            raise Wrong(
                "the same nodes are visited over and over. Following every path takes exponential "
                "time: let a node collect its whole gradient, then pass it on once."
            )
        return list(self._inputs)

    def __repr__(self) -> str:
        return f"<node {self._name}>"


def _gradients_of(backpropagate: Any, wiring: Wiring, names: str = "") -> list[Any]:
    """The student's gradient of each node, or None where it has no entry. The output is last."""
    nodes: list[Node] = []
    reads_left = [30 * len(wiring) + 10_000]
    for number, inputs in enumerate(wiring):
        sources = [(nodes[i], slope) for i, slope in inputs]
        nodes.append(Node(names[number] if names else str(number), sources, reads_left))
    try:
        got = backpropagate(nodes[-1])
    except RecursionError:
        raise Wrong(
            f"recursion runs out of depth on {len(nodes):,} nodes. Use a list as your stack."
        ) from None
    if not isinstance(got, dict):
        raise wrong_kind(got, "a dict from each node to its gradient")
    if got and not any(node in got for node in nodes):
        raise Wrong(f"the keys must be the nodes themselves, but one is {show(next(iter(got)))}.")
    if nodes[-1] not in got:
        raise Wrong("the output itself has no entry. Every node needs one, and the output's is 1.")
    return [got.get(node) for node in nodes]


def _exact_gradients(wiring: Wiring) -> np.ndarray:
    """Sums over paths: with S the matrix of slopes, I + S + S² + ... is the inverse of I - S."""
    slopes = np.zeros((len(wiring), len(wiring)))
    for node, inputs in enumerate(wiring):
        for source, slope in inputs:
            slopes[node, source] += slope
    return np.linalg.inv(np.eye(len(wiring)) - slopes)[-1]


ONE_USE = (
    "Only one of its two uses is counted. One use overwrote the other, or was skipped because the "
    "node had been seen. Where a value is used twice, gradients add."
)
TOO_SOON = (
    "A node passed its gradient on before all of its own had arrived. It must wait until every "
    "node that uses it is done."
)
TOO_OFTEN = (
    "A node passed its gradient on more than once, so a part of it is counted again. Let it "
    "collect the whole, and then pass that on once."
)
NEVER_READY = (
    "A node never became ready to pass its gradient on. Its uses are miscounted: count each pair "
    "in `inputs` once, and go into each node only once while you count."
)
# Small graphs, each with one new difficulty, and what each wrong gradient of x means in them. The
# nodes are x, u, v and w, as far as they are needed, and then y. None stands for no entry.
LADDER: dict[str, Wiring] = {
    "y = 3 * x": [[], [(0, 3.0)]],
    "u = 2 * x; y = 3 * u": [[], [(0, 2.0)], [(1, 3.0)]],
    "u = 2 * x; y = 4 * u + 5 * x": [[], [(0, 2.0)], [(1, 4.0), (0, 5.0)]],
    "u = 2 * x; y = u * u, at u = 3": [[], [(0, 2.0)], [(1, 3.0), (1, 3.0)]],
    "u = 2 * x; v = 3 * u; y = 5 * v + 7 * u": [[], [(0, 2.0)], [(1, 3.0)], [(2, 5.0), (1, 7.0)]],
    "u = 2 * x; v = u * u; w = 5 * u; y = v + w, at u = 3": (
        [[], [(0, 2.0)], [(1, 3.0), (1, 3.0)], [(1, 5.0)], [(2, 1.0), (3, 1.0)]]
    ),
}
CAUSES = {  # by the rung, counted from 0, and the gradient
    (0, None): "The leaves need entries too.",
    (0, 1): "The gradient was passed on without being multiplied by the slope.",
    (0, 4): "Either the slope was added, not multiplied, or x started from 1, not from 0.",
    (1, None): "The walk stops at the output's own inputs. Go on to theirs.",
    (1, 0): "u was visited before y, with no gradient yet. Go from the output to the leaves.",
    (1, 2): "u passed on its slope alone. The chain rule multiplies it by u's own gradient.",
    (2, 5): ONE_USE,
    (2, 8): ONE_USE,
    (5, 12): f"{TOO_SOON} `u * u` is two uses of u, and must be counted as two.",
}


def _why_not_exact(got: list[Any], right: np.ndarray) -> str:
    """The cause, on a graph with positive slopes, when the simpler graphs have all been right."""
    if None in got or 0 in got:
        return NEVER_READY
    return TOO_OFTEN if np.any(numbers(got) > right * (1 + 1e-6)) else TOO_SOON


def _climb_the_ladder(backpropagate: Any) -> None:
    for (rung, formula), order in product(enumerate(LADDER), (1, -1)):
        wiring = [inputs[::order] for inputs in LADDER[formula]]
        names = "xuvw"[: len(wiring) - 1] + "y"
        got, right = _gradients_of(backpropagate, wiring, names), _exact_gradients(wiring)
        for name, yours, due in reversed(list(zip(names, got, right))):
            if yours is not None and close(as_numbers(f"the gradient of {name}", yours), due):
                continue
            said = "has no entry" if yours is None else f"has the gradient {show(yours)}"
            fault = f"for `{formula}`, {name} {said}, but should have {show(due)}."
            if name == "y":
                raise Wrong(f"{fault} The output's own gradient starts the pass, and is 1.")
            if name == "x" and (rung, yours) in CAUSES:
                raise Wrong(f"{fault} {CAUSES[rung, yours]}")
            if "u * u" in formula and name == "u" and yours == 3:
                raise Wrong(f"{fault} `u * u` was counted as one use. Both of its pairs count.")
            raise Wrong(f"{fault} {_why_not_exact(got, right)}" if rung >= 3 else fault)


@ordering.part("shared nodes", points=2, cases=6)
def _(backpropagate: Any, case: Case) -> None:
    if case.index == 0:
        _climb_the_ladder(backpropagate)
        return
    wiring: Wiring = [[]]
    for node in range(1, 10):
        sources = case.rng.permutation([node - 1, case.integer(0, node - 1)]).tolist()
        wiring.append([(i, float(case.rng.uniform(0.5, 1.5))) for i in sources])
    got, right = _gradients_of(backpropagate, wiring), _exact_gradients(wiring)
    if None in got or not np.allclose(numbers(got), right, rtol=1e-6):
        cause = _why_not_exact(got, right)
        raise Wrong(f"on a graph of 10 nodes, many of them shared, it goes wrong. {cause}")


@ordering.part("a deep graph", points=2, cases=2)
def _(backpropagate: Any, case: Case) -> None:
    depth = 60 if case.index == 0 else case.integer(5_000, 6_000)
    shares = case.rng.uniform(0.1, 0.9, depth).tolist()
    growth = case.rng.uniform(0.99, 1.01, depth)
    wiring = [[(i, s), (i, g - s)] for i, (s, g) in enumerate(zip(shares, growth.tolist()))]
    got = _gradients_of(backpropagate, [[], *wiring])
    expect("the result", [each or 0 for each in got], np.cumprod([1, *growth[::-1]])[::-1])
