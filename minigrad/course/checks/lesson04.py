"""Checks for lesson 4. The right gradient is always the large batch's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn, optim
from minigrad.course.checking.case import Case, Wrong
from minigrad.course.checking.exercise import Exercise
from minigrad.course.checking.loops import ROWS, Loop
from minigrad.course.checking.memory import (
    Run,
    Tap,
    expect_memory,
    gradients,
    measure,
    without_update,
)
from minigrad.course.checking.shares import STALE, Window, why_graphs_pile_up
from minigrad.course.checking.values import (
    close,
    divisions,
    expect,
    numbers,
)
from minigrad.nn import functional as F

KEPT = "Something from each micro-batch is kept, or a graph is. Let go of it before the next."


class Split:
    """A network, a large batch, and the same rows as `k` equal micro-batches."""

    ROWS = 512

    def __init__(self, case: Case) -> None:
        hidden = [layer for _ in range(4) for layer in (nn.Linear(16, 16), nn.ReLU())]
        self.case, self.model = case, nn.Sequential(Tap(case), *hidden, nn.Linear(16, 1))
        self.k = [5, 3, 6][case.index]
        self.pieces = [
            (case.normal(self.ROWS, 16), case.normal(self.ROWS, 1) * (i + 1) + i)
            for i in range(self.k)
        ]
        self.whole = [
            mg.tensor(np.concatenate([t.numpy() for t in ts])) for ts in zip(*self.pieces)
        ]

    def mse(self, batch: Any) -> mg.Tensor:
        """The model's mean squared error on a batch (x, y)."""
        return F.mse_loss(self.model(batch[0]), batch[1])

    def measure(self, step: Callable[[], Any]) -> Run:
        """Run `step` under a tape, and collect the model's gradients."""
        return measure(step, self.model.parameters())

    def each(self) -> np.ndarray:
        """The gradient of the mean squared error on each micro-batch alone."""
        runs = [self.measure(lambda p=piece: self.mse(p).backward()) for piece in self.pieces]  # type: ignore[misc]
        return np.array([run.gradients for run in runs])

    def factors(self) -> dict[str, float]:
        """The slips in dividing by k."""
        rows = {"the rows of a micro-batch": self.ROWS, "all the rows": self.ROWS * self.k}
        return divisions("k", {"k": self.k, **rows})

    def expect_memory(self, yours: Run, plain: Run) -> None:
        """Raise `Wrong` unless `yours` has about the memory of the library's own accumulation."""

        def step() -> None:
            merge = mg.GradientMerge(optim.SGD(self.model.parameters(), lr=0.1), self.k + 1)
            for piece in self.pieces:
                merge.backward(self.mse(piece))

        advice = why_graphs_pile_up(self.case.events, self.ROWS) or KEPT
        expect_memory(self.case, yours, self.measure(step), plain, advice=advice, slack=1.3)


accumulating = Exercise(
    "4.1", "The large batch's gradient", answer="accumulate", forbid=[mg.GradientMerge]
)


@accumulating.part("gradients and memory", points=2)
def _(accumulate: Any, case: Case) -> None:
    split = Split(case)
    plain = split.measure(lambda: split.mse(split.whole).backward())
    yours = without_update(split.model, lambda: accumulate(split.model, split.pieces))
    if not close(yours.gradients, plain.gradients):
        window = Window(split.each(), np.full(split.k, 1 / split.k), case.events, split.factors())
        window.expect("the gradient", yours.gradients)
    split.expect_memory(yours, plain)
    split.mse(split.pieces[0]).backward()
    before = gradients(split.model.parameters())
    accumulate(split.model, split.pieces)
    mistakes = {
        STALE: plain.gradients + before,
        f"{STALE} Do so before the loop.": plain.gradients + before / split.k,
    }
    got = gradients(split.model.parameters())
    expect("the gradient, when `.grad` held one before,", got, plain.gradients, mistakes)


windows = Exercise("4.2", "One update in k", answer="train_accumulated", forbid=[mg.GradientMerge])


@windows.part("every update", points=2)
def _(train_accumulated: Any, case: Case) -> None:
    k, updates = [(5, 3), (3, 2), (case.integer(4, 6), 3)][case.index]
    run = Loop(case, [ROWS] * k * updates)
    train_accumulated(run.model, run.optimizer, run.batches, k)
    run.expect_updates(k)


rooted = Exercise(
    "4.3", "A loss that is not a mean", answer="accumulate_rmse", forbid=[mg.GradientMerge]
)


def _expect_root(split: Split, got: np.ndarray) -> None:
    """Name the slip in the gradient of √M, where M is the mean of the micro-batches' errors."""
    k, each = split.k, split.each()
    errors = numbers([split.mse(piece) for piece in split.pieces])
    root, roots = np.sqrt(errors.mean()), np.sqrt(errors)
    slope = "the slope of √M is 1 / (2√M)"
    factors = {
        "It is the gradient of the mean squared error. The root is missing.": 2 * root,
        f"It is twice too large: {slope}.": 2,
        f"It is halved, but not divided by √M: {slope}.": root,
        f"It is divided by 2M, with no root: {slope}.": 1 / root,
        f"It is divided by M: {slope}.": 2 / root,
        f"It is divided by √(2M), with the 2 under the root: {slope}.": 2**0.5,
        f"It is multiplied by 2√M, where it should be divided: {slope}.": 4 * root**2,
        f"It is divided by 2 and multiplied by √M. Brackets are missing: {slope}.": root**2,
        f"It is multiplied by √M: {slope}.": 2 * root**2,
        f"It is multiplied by 2, and not divided by it: {slope}.": 4,
        "The M under the root is the sum of the k losses. It should be their mean.": k**-0.5,
        "Either the losses are summed and never divided by k, or the M under the root is divided "
        "by k twice.": k**0.5,
        "The M under the root is only the last micro-batch's loss.": root / roots[-1],
        "The M under the root is only the last micro-batch's share.": root / roots[-1] * k**0.5,
        "The M under the root is only the first micro-batch's loss.": root / roots[0],
        "√M is taken as the mean of the micro-batches' roots. Take the root of the mean.": (
            root / roots.mean()
        ),
        "The gradient of M is not divided by k, though M itself is.": k,
        "The gradient of M is divided by k twice.": 1 / k,
    }
    patterns = {
        "It is the gradient of the mean of the roots, not the root of the mean.": 1 / roots,
        "Each loss is divided by the root of the losses so far. M is known only after the last "
        "micro-batch, so divide `.grad` then.": errors.cumsum() ** -0.5,
        "Each loss is divided by the root of the mean so far. M is known only after the last "
        "micro-batch, so divide `.grad` then.": (errors.cumsum() / np.arange(1, k + 1)) ** -0.5,
        "Each loss is squared, but `mse_loss` is a mean of squares already.": errors,
    }
    if close(np.nan_to_num(got), np.sqrt(each.mean(axis=0).clip(0)), 1e-3):
        raise Wrong("it takes the root of the gradient. The chain rule divides it by 2√M.")
    window = Window(each, np.full(k, 1 / (2 * root * k)), split.case.events, factors, patterns)
    window.expect("the gradient", got)


@rooted.part("gradients and memory", points=3)
def _(accumulate_rmse: Any, case: Case) -> None:
    split = Split(case)
    plain = split.measure(lambda: (split.mse(split.whole) ** 0.5).backward())
    yours = without_update(split.model, lambda: accumulate_rmse(split.model, split.pieces))
    if not close(yours.gradients, plain.gradients):
        _expect_root(split, yours.gradients)
    split.expect_memory(yours, plain)
