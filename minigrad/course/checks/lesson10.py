"""Checks for lesson 10: a derivative from an output, shared slots, and a reversible chain."""

from itertools import combinations
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn
from minigrad.course.checking import Case, Exercise, Wrong, details
from minigrad.course.checking.memory import expect_memory, measure
from minigrad.course.checking.values import as_numbers, close, expect, numbers, wrong_kind
from minigrad.course.checking.words import show

softplus = Exercise("10.1", "A derivative from the output", answer="softplus_backward")


@softplus.part("the gradient", points=2)
def _(softplus_backward: Any, case: Case) -> None:
    x, grad = 2 * case.rng.standard_normal((2, 6))
    if case.index == 2:
        x[0] = 1000  # whose exponential overflows
    y, slope = np.logaddexp(0, x), 1 / (1 + np.exp(-x))
    exp_x, got = np.expm1(y), as_numbers("the gradient", softplus_backward(grad.copy(), y.copy()))
    if case.index == 2 and not np.isfinite(got).all():
        raise Wrong("at y = 1000, exp(y) overflows. Simplify until only exp(-y) is left.")
    mistakes = {
        "It is the slope alone. The chain rule multiplies it by `grad`.": slope,
        "It is the slope at x = y, but y is the output, not the input.": grad / (1 + np.exp(-y)),
        "That is eˣ, which is eʸ − 1. It is still to be divided by 1 + eˣ.": grad * exp_x,
        "A minus sign is lost: (eʸ − 1) / eʸ is 1 − exp(−y).": -grad * exp_x,
        "It is 1 / (1 + eˣ), which is exp(−y). The slope is 1 minus that.": grad * np.exp(-y),
        "The subtraction is the wrong way round: the slope is 1 − exp(−y).": -grad * slope,
        "It has a plus where (eʸ − 1) / eʸ has a minus.": grad * (1 + np.exp(-y)),
        "`grad` multiplies only the first term. Are brackets missing?": grad - np.exp(-y),
        "That is the derivative of a sigmoid, from its output.": grad * y * (1 - y),
    }
    expect("the gradient", got, grad * slope, mistakes)


slots = Exercise(
    "10.2", "Buffers of one size", answer="assign_slots", forbid=[mg.Arena], max_lines=2_000_000
)


def _clash(lives: list[tuple[int, int]], slots: Any) -> str | None:
    for (a, slot), (b, other) in combinations(zip(lives, slots), 2):
        if slot == other and a[0] < b[1] and b[0] < a[1]:
            return f"the buffers {a} and {b} are alive together, but both have slot {slot}."
    return None


def _why_a_clash(lives: list[tuple[int, int]], got: Any) -> str:
    in_order = sorted(lives), sorted(lives, key=lambda life: life[0])
    if not all(_clash(order, got) for order in in_order):
        return (
            "Your slots suit the buffers once they are sorted. Return the slots in the order that "
            "the buffers were given."
        )
    return (
        "A slot is free only if *every* buffer in it has `freed <= born`. Note the new `freed` "
        "each time that a slot is reused."
    )


@slots.part("the fewest slots", points=2, cases=10)
def _(assign_slots: Any, case: Case) -> None:
    # Each small case adds one difficulty, so the first that an answer fails says what it lacks.
    small = {
        "A slot is never used again. Reuse one whose buffer has been freed.": [(0, 2), (3, 5)],
        "Reuse a slot as soon as it is free: one that is freed at 2 can be taken at 2.": (
            [(0, 2), (1, 3), (2, 4)]
        ),
        "Go in order of birth, and look at all the slots for a free one.": (
            [(0, 9), (1, 2), (2, 5), (3, 4), (4, 8), (5, 6), (6, 7), (9, 10)]
        ),
    }
    births = [case.integer(0, 25) for _ in range(30)]
    large = [(born, born + case.integer(1, 8)) for born in births]
    order = "Place the buffers in order of birth, not of death, length or place in the list."
    cases = [*small.items(), (order, [(0, 2), (5, 7), (1, 4), (3, 6)]), (order, large)]
    advice, lives = cases[min(case.index, len(cases) - 1)]
    got = assign_slots(lives)
    if np.shape(got) != (len(lives),) or (numbers(got) % 1).any() or min(got) < 0:
        raise wrong_kind(got, f"a slot, from 0 up, for each of the {len(lives)} buffers")
    given = f"for {lives} you give {show(list(got))}: " if len(lives) < 10 else ""
    if clash := _clash(lives, got):
        raise Wrong(f"{given}{clash} {_why_a_clash(lives, got)}")
    fewest = max(sum(born <= tick < freed for born, freed in lives) for tick, _ in lives)
    if max(got) >= fewest:
        raise Wrong(
            f"{given}you use {max(got) + 1} slots, but only {fewest} buffers are ever alive "
            "together. " + (advice if min(got) == 0 else "Count the slots from 0.")
        )


reversible = Exercise(
    "10.3", "Inputs from outputs", answer="reverse", forbid=[mg.checkpoint, mg.sublinear, mg.swap]
)


class Probe(nn.Module):
    """A layer `f` that notes its input."""

    def __init__(self, case: Case) -> None:
        self.linear = nn.Linear(8, 8)
        self.note = lambda *event: case.note(*event)

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        """A Linear and a tanh."""
        self.note("input", (self, numbers(x)))
        return self.linear(x).tanh()


def _follow_the_layers(reverse: Any, case: Case) -> None:
    """Reverse four small layers, and name the first thing that goes wrong, values first."""
    layers = [Probe(case) for _ in range(4)]
    states = [(case.normal(32, 8).requires_grad_(), case.normal(32, 8).requires_grad_())]
    grad_a, grad_b = case.normal(32, 8), case.normal(32, 8)
    for f in layers:
        first, second = states[-1]
        states.append((second, first + f(second)))
    a, b = (numbers(t) for t in states[-1])
    case.events.clear()
    yours = measure(
        lambda: reverse(layers, *(t.detach() for t in (*states[-1], grad_a, grad_b))),
        [f.linear.weight for f in layers],
    )
    inputs = dict(reversed(details(case.events, "input")))  # what each layer was given first
    if list(inputs)[-1:] != layers[-1:] or len(inputs) < len(layers):
        raise Wrong("go through all the layers, from the last to the first.")
    if not close(inputs[layers[-1]], a):
        raise Wrong("the last layer's `f` is run on the wrong tensor. It read what is now `a`.")
    change = numbers(layers[-1](states[-1][0]))
    undoing = {
        "`f`'s result is added again. Subtract it.": b + change,
        "The subtraction is the wrong way round: the old `a` is `b - f(a)`.": change - b,
        "`f`'s result is not subtracted.": b,
        "It is the same `a` again: the layer is not undone, or the pair is not swapped back.": a,
        "`f`'s result is subtracted from `a`. It was added to what is now `b`.": a - change,
    }
    expect("the input rebuilt for the last layer but one", inputs[layers[2]], b - change, undoing)
    if not close(inputs[layers[1]], states[1][1]):
        raise Wrong("the next input is rebuilt wrongly. Hand on the pair `(b - f(a), a)`.")
    if not details(case.events, "backward"):
        raise Wrong("the inputs are rebuilt rightly, but `backward()` is never called.")

    def through(i: int, grad: Any) -> tuple[np.ndarray, np.ndarray]:
        """The gradients of layer i's weight and of its input, given its output's."""
        x, grad = states[i][1].detach().requires_grad_(), mg.tensor(numbers(grad).astype("f"))
        run = measure(lambda: layers[i](x).backward(grad), [layers[i].linear.weight])
        return run.gradients, numbers(x.grad)

    got, (c, d) = yours.gradients.reshape(4, -1), (numbers(grad_a), numbers(grad_b))
    right, back = through(3, d)
    mistakes = {
        "`f` was added to what is now `b`, so it gets `grad_b`, not `grad_a`.": through(3, c)[0],
        "Backward starts from ones. Start it from `grad_b`.": through(3, 0 * d + 1)[0],
        "Backward goes through `b - f(a)`, which turns the sign. Go through `f(a)`.": -right,
    }
    expect("even the last layer's gradient", got[3], right, mistakes)
    twice = "The old `b` was used twice, as the new `a` and by `f`, and its two gradients add"
    mistakes = {
        f"{twice}: the one through `f` is missing.": c,
        f"{twice}: `grad_a` is missing.": back,
        f"{twice}: you subtract.": c - back,
        "The gradients are not swapped back with the pair: the old `a` gets `grad_b`, and the old "
        "`b` gets `grad_a` and what comes through `f`.": d + back,
        "`grad_b` is the same for every layer. Update both gradients as you go.": d,
    }
    mistakes = {cause: through(2, grad)[0] for cause, grad in mistakes.items()}
    expect("the gradient of the layer before the last", got[2], through(2, c + back)[0], mistakes)
    raise Wrong(
        "the last two layers' gradients are right, but earlier ones are not, so look at what you "
        "hand on. The old `a` was only added to the new `b`, so its gradient is `grad_b`."
    )


@reversible.part("gradients and memory", points=3, cases=2)
def _(reverse: Any, case: Case) -> None:
    layers = [nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(case.integer(30, 40))]
    parameters = [p for layer in layers for p in layer.parameters()]
    for p in parameters:
        p.data *= 0.3  # so that undoing the layers does not magnify their rounding errors
    start, grads = [(case.normal(2048, 8), case.normal(2048, 8)) for _ in range(2)]

    def forward(layers: list[Any]) -> tuple[mg.Tensor, mg.Tensor]:
        a, b = start
        for f in layers:
            a, b = b, a + f(b)
        return a, b

    def plain(layers: list[Any]) -> None:
        a, b = forward(layers)
        (a * grads[0] + b * grads[1]).sum().backward()

    def yours() -> None:
        with mg.no_grad():
            outputs = forward(layers)
        reverse(list(layers), *outputs, *(grad.clone() for grad in grads))

    got, right = measure(yours, parameters), measure(lambda: plain(layers), parameters)
    if not close(got.gradients, right.gradients):
        _follow_the_layers(reverse, case)
    advice = "Is something from each layer kept? Keep no list, and `detach()` what you hand on."
    if len(details(case.events, "backward")) < len(layers) / 2:
        advice = "The whole graph is built again. Go backward through a layer, then undo the next."
    target = measure(lambda: plain(layers[:6]), parameters)
    expect_memory(case, got, target, right, advice, slack=1.25, recompute=1)
