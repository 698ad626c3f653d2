"""Checks for lesson 2."""

from contextlib import suppress
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn, optim
from minigrad.course.checking import Case, Exercise, Wrong
from minigrad.course.checking.loops import ROWS, Loop
from minigrad.course.checking.memory import gradients
from minigrad.course.checking.shares import STALE
from minigrad.course.checking.values import close, expect, numbers
from minigrad.course.checking.words import call, show

loop = Exercise("2.1", "The loop", answer="train", watch=True)


@loop.part("every update", points=1)
def _(train: Any, case: Case) -> None:
    run = Loop(case, [ROWS] * case.integer(3, 6))
    train(run.model, run.optimizer, run.batches)
    run.expect_updates(k=1)


clearing = Exercise(
    "2.2",
    "A layer that is not always used",
    answer="clear",
    forbid=[optim.SGD.zero_grad, nn.Module.zero_grad],
)


def _expect_only_gradients_touched(answer: Any, *arguments: Any) -> list[mg.Tensor]:
    """Call `answer` on three parameters whose gradients are [1, 2], and return them."""
    parameters = [mg.tensor([3.0, 5.0], requires_grad=True) for _ in range(3)]
    for p in parameters:
        (p * mg.tensor([1.0, 2.0])).sum().backward()
    answer(parameters, *arguments)
    if not all(close(p, [3, 5]) for p in parameters):
        raise Wrong("it changes the weights themselves. Change only each parameter's `.grad`.")
    if len({p.grad is not None and close(p.grad, [1, 2]) for p in parameters}) > 1:
        raise Wrong(
            "it leaves some of the parameters with their old `.grad`. Treat them all alike."
        )
    return parameters


@clearing.part("the resting head", points=1)
def _(clear: Any, case: Case) -> None:
    _expect_only_gradients_touched(clear)
    start, slope = case.rng.uniform(0.5, 1.5, 2).tolist()
    trunk, head = (mg.tensor([start], requires_grad=True) for _ in range(2))
    optimizer = optim.SGD([trunk, head], lr=0.1, momentum=0.9)
    ((trunk + head) * slope).sum().backward()
    optimizer.step()
    clear([trunk, head])
    (trunk * slope).sum().backward()
    expect("the trunk's second gradient", trunk.grad, [slope], {STALE: [2 * slope]})
    optimizer.step()
    coasted = (
        "Its gradient is zero instead of None, so momentum kept it moving in an update that did "
        "not use it."
    )
    mistakes = {coasted: [start - 0.19 * slope], STALE: [start - 0.29 * slope]}
    expect("the unused head's weight", head, [start - 0.1 * slope], mistakes)
    clear([head, trunk])
    if gradients([trunk]).any():
        raise Wrong("it stops at a parameter whose `.grad` is None, and leaves the rest uncleared.")


momentum = Exercise("2.3", "Momentum with no extra memory", answer="fade")


@momentum.part("the path of the weights", points=2)
def _(fade: Any, case: Case) -> None:
    mu, start, curvature = case.integer(65, 90) / 100, case.normal(3), case.normal(3)

    def path(momentum: float, prepare: Any) -> np.ndarray:
        w = mg.tensor(start.numpy(), requires_grad=True)
        optimizer = optim.SGD([w], lr=0.1, momentum=momentum)
        for _ in range(6):
            prepare(w)
            ((w * curvature) ** 2).mean().backward()
            optimizer.step()
        return numbers(w)

    got = path(0, lambda w: fade([w], mu))
    right = path(mu, lambda w: setattr(w, "grad", None))
    old, new = np.array([1, 2]), gradients(_expect_only_gradients_touched(fade, mu)[:1])
    if close(got, right):
        return
    mistakes = {
        "This is plain SGD: none of the old gradient is kept.": 0 * old,
        "This is momentum 1: `.grad` is unchanged, so all of it is kept, as if never cleared.": old,
        "This is momentum 1 - mu. Keep the share mu of the old gradient.": (1 - mu) * old,
        "mu times the gradient is added to it, and should take its place.": (1 + mu) * old,
        "It is divided by mu. Multiply.": old / mu,
        "It is multiplied by the learning rate too. The optimizer does that.": 0.1 * mu * old,
        "It is mu times the weight. The velocity is the old `.grad`.": mu * np.array([3, 5]),
    }
    expect(f"with mu = {mu}, what becomes of a `.grad` of [1, 2]", new, mu * old, mistakes)
    raise Wrong("one call is right, but six updates are not. Leave a `.grad` of None as it is.")


swinging = Exercise("2.4", "How long is a swing?", answer="period")


def _slips_in_period(lr: float, c: float, angle: float) -> dict[str, Any]:
    """What each wrong formula gives. `angle` is θ, by which one update really turns."""
    x, turn = lr * c, 2 * np.pi
    rule = "Put w[t] = cos(θ t) into w[t+1] + w[t-1] = (2 - lr * c) * w[t]"
    return {
        "That is a spring's period, which is close only when the learning rate is small.": (
            turn / np.sqrt(x)
        ),
        "That is half a swing: there, but not back again.": np.pi / angle,
        "That is θ, the angle of one update. A swing takes 2π / θ updates.": angle,
        "That is 1 / θ. A whole swing is an angle of 2π.": 1 / angle,
        "That is the frequency, θ / 2π: swings in an update, not updates in a swing.": angle / turn,
        f"It takes cos θ = 1 - lr * c, and the half is missing. {rule}.": turn / np.arccos(1 - x),
        f"The sign of cos θ is reversed. {rule}.": turn / (np.pi - angle),
        "It divides by cos θ, and not by θ. Take `math.acos`.": turn / np.cos(angle),
        "It takes `asin` where it needs `acos`.": turn / np.arcsin(np.cos(angle)),
        "The curvature is left out: it needs lr * c, not lr.": turn / np.arccos(1 - lr / 2),
    }


def _limit_of(period: Any, c: float) -> float:
    """The value of lr * c from which an answer says that the swings grow, or 16 if none."""
    for limit in np.arange(0, 16, 0.25).tolist():
        with suppress(ValueError, ArithmeticError):
            if period((limit + 0.01) / c, c) == np.inf:
                return limit
    return 16


def _wrong_limit(period: Any) -> str:
    """What is wrong with the test for growing swings."""
    limit, other = _limit_of(period, 1), _limit_of(period, 2)
    if limit != other:
        return "Whether they grow depends on the product lr * c alone, and your test does not."
    if limit == 0:
        return "The test is the wrong way round: it is a large lr * c that makes them grow."
    if limit == 2:
        return "The limit lr * c = 2 is for a loop that clears."
    if limit < 16:
        return f"You put the limit at lr * c = {limit:g}. It is where cos θ would pass -1."
    return "There is no θ once cos θ would be below -1: test for that, and return math.inf."


@swinging.part("the period, or infinity", points=3, cases=8)
def _(period: Any, case: Case) -> None:
    low, high = [(0.3, 0.9), (1.1, 1.9), (2.1, 3.9), (4.1, 8)][case.index % 4]
    c = [2.5, 0.4, 4.0][case.integer(0, 2)]
    lr = round(float(case.rng.uniform(low, high)) / c, 3)
    # One step maps (w, grad) by this matrix. Its eigenvalues say how it turns, or stretches.
    turn = np.linalg.eigvals([[1 - lr * c, -lr], [c, 1]])
    what, grows = call("period", lr, c), np.abs(turn).max() > 1.001
    try:
        got = period(lr, c)
    except ValueError:
        if not grows:
            raise
        raise Wrong(
            f"{what} raised ValueError. These swings grow: return math.inf. {_wrong_limit(period)}"
        ) from None
    if grows and got != np.inf:
        cause = _wrong_limit(period) if isinstance(got, float) else ""
        raise Wrong(f"{what} is {show(got)}, but these swings grow: return math.inf. {cause}")
    if not grows and got == np.inf:
        raise Wrong(f"{what} is inf, but these swings do not grow. {_wrong_limit(period)}")
    if not grows:
        angle = abs(np.angle(turn[0]))
        mistakes = _slips_in_period(lr, c, angle)
        if got in (np.floor(2 * np.pi / angle), np.ceil(2 * np.pi / angle)):
            mistakes = {"It is rounded, or counts updates. It need not be a whole number.": got}
        expect(what, got, 2 * np.pi / angle, mistakes)
