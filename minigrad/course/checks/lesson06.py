"""Checks for lesson 6. The right gradient is always the large batch's."""

from functools import partial
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn, optim
from minigrad.course.checking import Case, Exercise, Wrong, details
from minigrad.course.checking.loops import ROWS, Loop
from minigrad.course.checking.memory import Tap
from minigrad.course.checking.shares import MERGE, Split, Window, weighting_slips
from minigrad.course.checking.values import divisions, expect
from minigrad.nn import functional as F

last_window = Exercise("6.1", "The end of the epoch", answer="train_epoch", forbid=MERGE)


@last_window.part("every update", points=1, cases=5)
def _(train_epoch: Any, case: Case) -> None:
    k, n = [(5, 15), (4, 6), (5, 13), (4, 3), (3, 4)][case.index]
    run = Loop(case, [ROWS] * n)
    train_epoch(run.model, run.optimizer, run.batches, k)
    run.expect_updates(k)


tokens = Exercise("6.2", "Every token counts the same", answer="accumulate_tokens", forbid=MERGE)


LABELS = 512  # in a micro-batch, padding included


def _expect_token_weights(split: Split, got: np.ndarray) -> None:
    """Name the slip in weighting the micro-batches that have any tokens."""
    pieces, events, what = split.pieces, split.case.events, "the gradient"
    real = [(x, y) for x, y in pieces if (y.numpy() != -100).any()]
    if len(real) < len(pieces):
        what = "the gradient, when the third of 5 micro-batches is all padding,"
        if len(details(events, "forward")) < len(real):
            raise Wrong(f"{what} lacks the rest. Skip that one, but go on with the loop.")
    labels = np.array([y.numpy() for _, y in real])
    tokens = (labels != -100).sum(axis=1)
    sizes = {
        "the number of real tokens": tokens.sum(),
        "all the labels, padding included": len(pieces) * LABELS,
        "the number of micro-batches": len(pieces),
    }
    patterns = {
        **weighting_slips(tokens, "real tokens"),
        "It is weighted by the padding. Count the labels that are *not* -100.": LABELS - tokens,
        "The tokens whose label is 0 are not counted. Only -100 is padding.": (labels > 0).sum(1),
    }
    each = np.array([split.run(piece).gradients for piece in real])
    factors = divisions("the number of real tokens", sizes)
    factors = {cause: factor for cause, factor in factors.items() if " one " not in cause}
    Window(each, tokens / tokens.sum(), events, factors, patterns).expect(what, got)


@tokens.part("unequal counts, and none at all", points=2)
def _(accumulate_tokens: Any, case: Case) -> None:
    counts = [case.integer(*span) for span in [(5, 20), (200, 300), (450, 500), (50, 100)]]
    if case.index == 2:
        counts.insert(2, 0)
    model = nn.Sequential(Tap(case), nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 5))
    pieces = []
    for count in counts:
        labels = np.where(np.arange(LABELS) < count, case.rng.integers(0, 5, LABELS), -100)
        pieces.append((case.normal(LABELS, 16), mg.tensor(case.rng.permutation(labels))))
    split = Split(case, model, pieces, F.cross_entropy)
    split.expect(accumulate_tokens, partial(_expect_token_weights, split))


once = Exercise("6.3", "Once an update", answer="train_clipped", forbid=MERGE)


def _train_clipped(train_clipped: Any, case: Case, max_norm: float) -> tuple[Loop, int]:
    k = [5, 4, 2, 3][case.index]
    run = Loop(case, [ROWS] * 3 * k)
    scheduler = optim.lr_scheduler.StepLR(run.optimizer, step_size=1, gamma=0.5)
    train_clipped(run.model, run.optimizer, scheduler, run.batches, k, max_norm)
    return run, k


@once.part("clipping", points=1, cases=4)
def _(train_clipped: Any, case: Case) -> None:
    max_norm = 100.0 if case.index == 0 else float(case.rng.uniform(0.05, 0.1))
    run, k = _train_clipped(train_clipped, case, max_norm)
    run.expect_updates(k, max_norm)


@once.part("the learning rate", points=1)
def _(train_clipped: Any, case: Case) -> None:
    run, k = _train_clipped(train_clipped, case, 100.0)
    run.expect_updates(k, 100.0)
    updates, often = np.arange(3), "The scheduler stepped per micro-batch, k times too fast."
    mistakes = {
        often: 0.1 * 0.5 ** (k * updates),
        f"{often} Step it once an update.": 0.1 * 0.5 ** (k * updates + k - 1),
        f"{often} Step it after the optimizer.": 0.1 * 0.5 ** (k * updates + k),
        "The scheduler stepped before the optimizer, skipping the first rate.": 0.05 * 0.5**updates,
        "The scheduler never stepped, or only after the whole loop.": np.full(3, 0.1),
    }
    rates = [update.lr for update in run.optimizer.updates]
    expect("the learning rate of the three updates", rates, 0.1 * 0.5**updates, mistakes)


streaming = Exercise(
    "6.4", "No looking ahead", answer="train_stream", forbid=MERGE, unneeded=["model"]
)


def _try_stream(train_stream: Any, case: Case, scale: float) -> None:
    k, left_over = [(3, 0), (3, 2), (2, 1), (3, 0)][case.index]
    sizes = [case.integer(2, 4) + 5 * (i % 2) for i in range(2 * k + left_over)]
    run, max_norm = Loop(case, sizes), 1e9 if case.index < 2 else float(case.rng.uniform(0.05, 0.1))

    def scaled_loss(x: mg.Tensor, y: mg.Tensor) -> mg.Tensor:
        return F.mse_loss(run.model(x), y) * scale

    try:
        train_stream(run.model, run.optimizer, scaled_loss, run.stream(), k, scale, max_norm)
    except TypeError as error:
        if "NoneType" in str(error) and run.optimizer.updates:
            raise Wrong(
                "an update was begun on an empty window, whose gradients are None. Start the count "
                "again after each update, and make a last one only if rows are waiting."
            ) from None
        raise
    run.expect_updates(k, max_norm, scale)


@streaming.part("unequal rows, with a scale of 1", points=2, cases=4)
def _(train_stream: Any, case: Case) -> None:
    _try_stream(train_stream, case, 1.0)


@streaming.part("with a scale of 1,024", points=2, cases=4)
def _(train_stream: Any, case: Case) -> None:
    _try_stream(train_stream, case, 1024.0)
