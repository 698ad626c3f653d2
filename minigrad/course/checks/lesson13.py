"""Checks for lesson 13. The right update is always the plain one's, made with no limit."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import models, nn, optim
from minigrad.course.checking import Case, Exercise, Wrong, details
from minigrad.course.checking.chains import NO_CHECKPOINT
from minigrad.course.checking.memory import (
    Run,
    expect_gradients,
    expect_memory,
    measure,
    measure_backward,
    weights,
)
from minigrad.course.checking.values import UNITS, as_numbers, close, expect, numbers
from minigrad.course.checking.words import counted, show, spans, times
from minigrad.course.dates import PADDING
from minigrad.nn import functional as F

floors = Exercise("13.1", "The floor", answer="floor_bytes")


@floors.part("any share frozen", points=1)
def _(floor_bytes: Any, case: Case) -> None:
    with mg.device("meta"):
        width = 8 * case.integer(2, 9)
        model = models.gpt(case.integer(50, 900), context=8, layers=2, width=width, heads=2)
        frozen = [[model.transformer.wte], [], [model.transformer.h[0]]][case.index]
        for p in (p for module in frozen for p in module.parameters()):
            p.requires_grad = False
        got = floor_bytes(model)
        optimizer = optim.AdamW([p for p in model.parameters() if p.requires_grad])
        model(mg.zeros(1, 8, dtype=mg.int64)).sum().backward()
        optimizer.step()
    weights = sum(4 * p.numel() for p in model.parameters())
    grads = sum(4 * p.grad.numel() for p in model.parameters() if p.grad is not None)
    slots = [slot for state in optimizer.state.values() for slot in state.values()]
    right = weights + grads + sum(4 * s.numel() for s in slots if isinstance(s, mg.Tensor))
    mistakes = {
        "It counts the weights alone. Training adds gradients and AdamW's state.": weights,
        "AdamW's state is missing: two more numbers for each trained weight.": weights + grads,
        "One copy is missing: there is a gradient, and AdamW keeps two means.": right - grads,
        "A frozen parameter has no gradient and no state.": 4 * weights,
        "A frozen parameter has no gradient either.": 2 * weights + 2 * grads,
        "AdamW keeps no state for a frozen parameter.": 3 * weights + grads,
        "A frozen parameter still has to be stored.": 4 * grads,
    }
    expect("the floor", got, right, mistakes, tolerance=0, factors=UNITS)


class Lines:
    """Padded lines, the longest last, and a loss whose memory grows with the longest line."""

    ROWS = 16

    def __init__(self, case: Case) -> None:
        layers = [layer for _ in range(4) for layer in (nn.Linear(16, 16), nn.Tanh())]
        self.model = nn.Sequential(nn.Embedding(8, 16), *layers, nn.Linear(16, 8))
        self.optimizer = optim.SGD(self.model.parameters(), lr=1.0)
        self.x, self.y = case.rng.integers(8, size=(2, self.ROWS, 128))
        for row in range(self.ROWS // 2):
            self.y[row] = row % 2  # unlike the long lines, so that a wrong weighting shows
            self.y[row, case.integer(4, 12) :] = PADDING
        self.start = weights(self.model)
        self.sizes: list[int] = []  # the rows of each attempt's first micro-batch
        self.last_rows, self.retried_in_except = self.ROWS, False

    def loss_fn(self, x: np.ndarray, y: np.ndarray) -> mg.Tensor:
        """The loss on some rows, cut to the longest. It also records how the answer retries."""
        self.last_rows = len(x)
        self.sizes += [len(x)] * np.array_equal(x[:1], self.x[:1])  # each starts at the first row
        self.retried_in_except |= isinstance(sys.exception(), mg.OutOfMemoryError)
        if not len(x) or len(self.sizes) > self.ROWS:
            if len(x) and len(set(self.sizes)) == 1:
                raise Wrong("it tries the same k again and again. Double it after each failure.")
            raise Wrong("it does not give up. When one row at a time fails, raise the error.")
        longest = (y != PADDING).sum(axis=1).max()
        logits = self.model(mg.tensor(x[:, :longest]))
        return F.cross_entropy(logits.flatten(0, 1), mg.tensor(y[:, :longest]).flatten())

    def window(self, k: int, weight: Callable[[np.ndarray], float], upto: int | None = None) -> Any:
        """Measure backward on the first `upto` of `k` micro-batches, each loss times a weight."""

        def step() -> None:
            for x, y in list(zip(np.array_split(self.x, k), np.array_split(self.y, k)))[:upto]:
                (self.loss_fn(x, y) * weight(y)).backward()

        run, self.sizes = measure(step, self.model.parameters()), []
        return run

    def share(self, y: np.ndarray) -> float:
        """The fraction of the batch's real tokens that the labels `y` hold."""
        return float((y != PADDING).sum() / (self.y != PADDING).sum())


retrying = Exercise("13.2", "An update that finds its own k", answer="update_that_fits")


@retrying.part("the update, and its k", points=2)
def _(update_that_fits: Any, case: Case) -> None:
    lines, k = Lines(case), [4, 1, 8][case.index]
    limit = 1.3 * lines.window(k, lines.share).tape.rise
    right = lines.window(1, lines.share).gradients
    stale = lines.window(2, lines.share, upto=1).gradients
    means, real = lines.window(k, lambda y: 1 / k).gradients, (lines.y != PADDING).sum()
    mistakes = {
        "It is a mean of means. Weight each micro-batch by its labels that are not padding.": means,
        "A window that failed half-way left its gradients behind. Clear them.": right + stale,
        "No weight moved. Step the optimizer once the window is complete, and clear only before "
        "an attempt or after the step.": 0 * right,
        "It is a sum of means. Weight each micro-batch by its share of the real labels.": k * means,
        "It is divided by all the labels, padding included.": right * real / lines.y.size,
        "It is divided by k as well as by the labels.": right / k,
        "It is a sum over the labels, never divided by their number.": right * real,
        "Only the last micro-batch is in it. Go backward on each, and do not clear in between.": (
            right - lines.window(k, lines.share, upto=k - 1).gradients
        ),
    }
    ran_out = False
    try:
        with mg.memory_limit(rise=limit):
            got = update_that_fits(lines.loss_fn, lines.optimizer, lines.x, lines.y)
    except mg.OutOfMemoryError:
        got, ran_out = None, True
    if got != k and lines.retried_in_except:
        raise Wrong(
            f"k = {k} fits, but you try again inside `except`, where the error still holds the "
            "failed attempt's activations. Leave that block first."
        )
    tried = [lines.ROWS // rows for rows in lines.sizes]
    if ran_out:
        cause = "Call backward on each micro-batch, and keep no graph from one to the next."
        if max(tried) < k:
            cause = f"It only tried k = {spans(tried)}. Catch the error, in forward too, and go on."
        raise Wrong(f"it ran out of memory, though k = {k} fits. {cause}")
    update = lines.start - weights(lines.model)
    if (steps := max((state["step"] for state in lines.optimizer.state.values()), default=0)) > 1:
        raise Wrong(f"it steps {times(steps)}. Step once, when a whole window is complete.")
    expect("the update", update, right, mistakes, tolerance=1e-3)
    if got is not None and not close(got, k):
        if tried[-1] == k:
            raise Wrong(f"k = {k} worked, but it returns {show(got)}. Return the k that worked.")
        cause = "A smaller one fits. Start from 1, double, and return the first that does."
        if any(each & (each - 1) for each in [*tried, int(as_numbers("k", got))]):
            cause = "Double k after each failure, so that it is a power of two."
        elif k in tried:
            cause = f"k = {k} fits, but failed here. Is a graph kept across micro-batches?"
        raise Wrong(f"k is {show(got)}, but should be {k}. {cause}")
    expect("k", got, k)


@retrying.part("when nothing fits", points=1, cases=1)
def _(update_that_fits: Any, case: Case) -> None:
    lines = Lines(case)
    limit = 0.7 * lines.window(lines.ROWS, lines.share).tape.rise
    lines.last_rows = lines.ROWS
    try:
        with mg.memory_limit(rise=limit):
            update_that_fits(lines.loss_fn, lines.optimizer, lines.x, lines.y)
    except mg.OutOfMemoryError:
        if not np.array_equal(weights(lines.model), lines.start):
            raise Wrong("the weights moved, though no window was completed.") from None
        if lines.last_rows > 1:
            raise Wrong("it gave up without trying one row at a time.") from None
    else:
        raise Wrong("no k fits, yet it returned as if it had made an update. Raise the error.")


slicing = Exercise("13.3", "A loss in slices", answer="sliced_loss", watch=True)


def _expect_loss(got: Any, loss: Callable[..., mg.Tensor], ids: np.ndarray, pieces: int) -> None:
    """Name the slip in a loss. The slices may have been cut in any of the usual ways."""
    each, is_real = numbers(loss(slice(None), "none")), ids != PADDING
    rows, count, total = len(ids), is_real.sum(), each.sum()
    whole = rows // pieces * pieces
    mistakes = {
        "It is divided by all the labels, padding included.": total / rows,
        "It is divided by the padding. Count the other labels.": total / (rows - count),
        "It is the sum. Divide by the labels that are not padding.": total,
        "It is divided by the number of slices, not of the real labels.": total / pieces,
        "It is divided by the number of slices as well as by the labels.": total / count / pieces,
        "The last rows are left out: the rows may not divide evenly.": each[:whole].sum() / count,
    }
    ways = [np.array_split(np.arange(rows), pieces)]
    ways.append(np.split(np.arange(rows), [rows * i // pieces for i in range(1, pieces)]))
    for size in (rows // pieces, -(-rows // pieces)):
        ways.append(np.split(np.arange(rows), range(size, rows, size)))
    for slices in ways:
        means = np.array([each[part].sum() / max(1, is_real[part].sum()) for part in slices])
        slips = {
            "It is a mean of means, but slices of equal rows differ in padding.": means.mean(),
            "It is a sum of means. Weight each by its share of the real labels.": means.sum(),
            'A mean of each slice is divided again. Use `reduction="sum"`.': means.sum() / count,
            "Only the last slice counts. Add the slices up.": each[slices[-1]].sum() / count,
        }
        mistakes |= {cause: value for cause, value in slips.items() if close(got, value, 1e-5)}
    expect("the loss", got, total / count, mistakes)


@slicing.part("gradients and memory", points=3)
def _(sliced_loss: Any, case: Case) -> None:
    pieces, rows = [8, 16, 6][case.index], [512, 512, 500][case.index]
    hidden, table = (case.normal(n, 8).requires_grad_() for n in (rows, case.integer(600, 700)))
    ids = case.rng.integers(600, size=rows)
    ids[case.rng.random(rows) < np.linspace(0.8, 0, rows)] = PADDING
    labels, count = mg.tensor(ids), int((ids != PADDING).sum())
    slices = [slice(rows * i // pieces, rows * (i + 1) // pieces) for i in range(pieces)]

    def loss(part: slice, reduction: str = "mean") -> mg.Tensor:
        return F.cross_entropy(F.linear(hidden[part], table), labels[part], reduction=reduction)

    def run(forward: Callable[[], Any]) -> Run:
        return measure_backward(forward, [hidden, table])

    plain = run(lambda: loss(slice(None)))
    yours = run(lambda: sliced_loss(hidden, table, labels, pieces))
    if not close(yours.result, plain.result):
        with mg.no_grad():
            _expect_loss(yours.result, loss, ids, pieces)
    expect_gradients(yours, plain)
    target = run(lambda: sum(mg.checkpoint(loss, part, "sum") for part in slices) / count)
    checkpoints = len(details(case.events, "checkpoint"))
    advice = (
        "The logits leave the checkpoint, or are made before it, and the loss stores them. Make "
        "both a slice's logits and its loss inside."
    )
    if not checkpoints:
        advice = f"{NO_CHECKPOINT} So every slice's logits are stored for backward."
    elif checkpoints < pieces - 1:
        advice = f"It makes {counted(checkpoints, 'checkpoint')}. Give each piece its own."
    expect_memory(case, yours, target, plain, advice, slack=1.5, recompute=1)


class Landscape:
    """A rise that falls, and a cost that climbs, with k and with a plan's level."""

    def __init__(self, case: Case) -> None:
        self.ks, self.levels = case.integer(20, 40), case.integer(20, 40)
        k, level = np.ogrid[1 : self.ks + 1, 0 : self.levels]
        self.rise = 50 + 1000 / k / (1 + level / 4)
        bumps = case.rng.random((self.ks, self.levels)) ** 4
        self.cost = 1 + k / 20 + level / 20 + bumps.cumsum(0).cumsum(1) / 100
        self.budget = float(case.rng.uniform(65, 90))
        self.tried: list[tuple[int, int]] = []

    def measure(self, k: int, level: int) -> tuple[float, float]:
        """The rise and the cost at one setting. Each call is counted."""
        if not (1 <= k <= self.ks and 0 <= level < self.levels):
            raise Wrong(
                f"it measured k = {k} at level {level}. k runs from 1 to {self.ks}, and the level "
                f"from 0 to {self.levels - 1}."
            )
        self.tried.append((k, level))
        return float(self.rise[k - 1, level]), float(self.cost[k - 1, level])

    def ask(self, cheapest: Any) -> None:
        """Run the student's search, and raise `Wrong` if its choice is wrong."""
        got = cheapest(self.measure, self.ks, self.levels, self.budget)
        fitting = np.argwhere(self.rise <= self.budget) + [1, 0]
        if not len(fitting):
            if got is not None:
                raise Wrong(f"nothing is within this budget, so return None, not {show(got)}.")
            return
        if got is None:
            raise Wrong(
                f"the result is None, but {show(tuple(fitting[-1]))} fits. "
                f"{self.why_not(fitting[-1])}"
            )
        costs = self.cost[self.rise <= self.budget]
        best = fitting[costs.argmin()]
        if close(as_numbers("(k, level)", got), best, 0):
            return
        mistakes = {
            "It is the cheapest of all, but it is over the budget.": [1, 0],
            "The two are the wrong way round.": best[::-1],
        }
        if np.ravel(got).tolist() in fitting.tolist():
            mistakes = {f"It fits, but another that fits is cheaper. {self.why_not(best)}": got}
        elif np.shape(got) == (2,) and not any(close(got, value) for value in mistakes.values()):
            mistakes = {"Return settings whose rise, which `measure` gives first, fits.": got}
        expect("(k, level)", got, best, mistakes, tolerance=0)

    def why_not(self, best: np.ndarray) -> str:
        """Why the search did not end at `best`."""
        k, level = best.tolist()
        fits = [pair for pair in self.tried if self.rise[pair[0] - 1, pair[1]] <= self.budget]
        if (k, level) in self.tried:
            if self.rise[k - 1, level] == self.budget:
                return "A rise that equals the budget fits."
            return "You measured it. Return the one of least *cost*, not the first or last to fit."
        if len(fits) == 1 and self.tried[-1] == fits[0]:
            return "The search stops at the first that fits. Go on, and compare their costs."
        if k == 1 and all(pair[0] > 1 for pair in self.tried):
            return "k = 1 is never measured, and k runs from 1."
        if level == 0 and all(pair[1] > 0 for pair in self.tried):
            return "Level 0 is never measured, and the levels run from 0."
        if k == self.ks and all(pair[0] < k for pair in self.tried):
            return f"k = {self.ks} is never measured, and k runs up to `ks` itself."
        return (
            f"({k}, {level}) is never measured, and the search ends after "
            f"{counted(len(self.tried), 'trial')}. Only two things can be ruled out: larger "
            "settings than one that fits, and smaller than one that does not."
        )


searching = Exercise(
    "13.4", "The cheapest recipe, in few trials", answer="cheapest", max_lines=2_000_000
)


@searching.part("the cheapest", points=1, cases=7)
def _(cheapest: Any, case: Case) -> None:
    landscape = Landscape(case)
    rise = landscape.rise
    # Nothing fits; only the last corner does, exactly; all do; and the winner is on an edge.
    budgets = [rise.min() - 1, rise.min(), rise.max() + 1, rise[0, 1] + 1, rise[1, 0] + 1]
    if case.index >= 2:
        landscape.budget = float(budgets[case.index - 2])
    landscape.ask(cheapest)


@searching.part("few trials", points=2)
def _(cheapest: Any, case: Case) -> None:
    landscape = Landscape(case)
    landscape.ask(cheapest)
    if len(landscape.tried) > (allowed := landscape.ks + landscape.levels):
        raise Wrong(
            f"the right recipe, but after {len(landscape.tried)} trials, and {allowed} are enough. "
            "Measure no setting twice: each trial rules out a whole row or a whole column."
        )
