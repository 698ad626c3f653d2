"""Checks for lesson 4. The right gradient is always the large batch's."""

from functools import partial
from typing import Any

import numpy as np

from minigrad import nn
from minigrad.course.checking import Case, Exercise, Wrong
from minigrad.course.checking.loops import ROWS, Loop
from minigrad.course.checking.memory import Tap, gradients
from minigrad.course.checking.shares import MERGE, STALE, Split, Window
from minigrad.course.checking.values import close, divisions, expect, numbers
from minigrad.nn import functional as F


def _split(case: Case) -> tuple[Split, np.ndarray]:
    """A network with equal micro-batches, and the gradient of each one's mean squared error."""
    hidden = [layer for _ in range(4) for layer in (nn.Linear(16, 16), nn.ReLU())]
    model, k = nn.Sequential(Tap(case), *hidden, nn.Linear(16, 1)), [5, 3, 6][case.index]
    pieces = [(case.normal(512, 16), case.normal(512, 1) * (i + 1) + i) for i in range(k)]
    split = Split(case, model, pieces, F.mse_loss)
    return split, np.array([split.run(piece).gradients for piece in pieces])


accumulating = Exercise("4.1", "The large batch's gradient", answer="accumulate", forbid=MERGE)


@accumulating.part("gradients and memory", points=2)
def _(accumulate: Any, case: Case) -> None:
    split, each = _split(case)
    k, (x, y) = len(each), split.pieces[0]
    factors = divisions("k", {"k": k, "the rows": len(x), "all the rows": len(x) * k})
    window = Window(each, np.full(k, 1 / k), case.events, factors)
    plain = split.expect(accumulate, partial(window.expect, "the gradient"))
    F.mse_loss(split.model(x), y).backward()
    before = gradients(split.model.parameters())
    accumulate(split.model, split.pieces)
    mistakes = {STALE: plain.gradients + before}
    mistakes[f"{STALE} Do so before the loop."] = plain.gradients + before / k
    got = gradients(split.model.parameters())
    expect("the gradient, when `.grad` held one before,", got, plain.gradients, mistakes)


windows = Exercise("4.2", "One update in k", answer="train_accumulated", forbid=MERGE)


@windows.part("every update", points=2)
def _(train_accumulated: Any, case: Case) -> None:
    k, updates = [(5, 3), (3, 2), (case.integer(4, 6), 3)][case.index]
    run = Loop(case, [ROWS] * k * updates)
    train_accumulated(run.model, run.optimizer, run.batches, k)
    run.expect_updates(k)


rooted = Exercise("4.3", "A loss that is not a mean", answer="accumulate_rmse", forbid=MERGE)


def _expect_root(split: Split, each: np.ndarray, got: np.ndarray) -> None:
    """Name the slip in the gradient of √M, where M is the mean of the micro-batches' errors."""
    k, errors = len(each), numbers([F.mse_loss(split.model(x), y) for x, y in split.pieces])
    root, roots = np.sqrt(errors.mean()), np.sqrt(errors)
    slope = "the slope of √M is 1 / (2√M)"
    factors = {
        "It is the gradient of the mean squared error. The root is missing.": 2 * root,
        f"It is twice too large: {slope}.": 2,
        f"It is divided by 2M, with no root: {slope}.": 1 / root,
        f"It is multiplied by 2√M, where it should be divided: {slope}.": 4 * root**2,
        f"It is divided by 2 and multiplied by √M. Brackets are missing: {slope}.": root**2,
        "The M under the root is the sum of the k losses. It should be their mean.": k**-0.5,
        "Either the losses are summed and never divided by k, or the M under the root is divided "
        "by k twice.": k**0.5,
        "The M under the root is only the last micro-batch's loss.": root / roots[-1],
        "The M under the root is only the last micro-batch's share.": root / roots[-1] * k**0.5,
        "√M is taken as the mean of the micro-batches' roots. Take the root of the mean.": (
            root / roots.mean()
        ),
        "The gradient of M is not divided by k, though M itself is.": k,
    }
    patterns = {
        "It is the gradient of the mean of the roots, not the root of the mean.": 1 / roots,
        "Each loss is divided by the root of the losses so far. M is known only after the last "
        "micro-batch, so divide `.grad` then.": errors.cumsum() ** -0.5,
    }
    if close(np.nan_to_num(got), np.sqrt(each.mean(axis=0).clip(0)), 1e-3):
        raise Wrong("it takes the root of the gradient. The chain rule divides it by 2√M.")
    window = Window(each, np.full(k, 1 / (2 * root * k)), split.case.events, factors, patterns)
    window.expect("the gradient", got)


@rooted.part("gradients and memory", points=3)
def _(accumulate_rmse: Any, case: Case) -> None:
    split, each = _split(case)
    split.expect(accumulate_rmse, partial(_expect_root, split, each), power=0.5)
