"""Find what went wrong in an accumulated gradient, from how much of each micro-batch is in it.

Whatever a loop divides, clears or skips, `.grad` ends as a weighted sum of the micro-batches' own
gradients. Least squares recovers the weights, and each fault leaves its own pattern in them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn
from minigrad.course.checking.case import Ambiguous, Case, Event, Unexplained, Wrong, details
from minigrad.course.checking.memory import Run, expect_memory, measure, weights
from minigrad.course.checking.values import close, expect, ratio
from minigrad.course.checking.words import counted, show, spans, times

MERGE = [mg.GradientMerge]  # to forbid the library's own accumulation
STALE = "The last step's gradient is still in there: backward adds to `.grad`, so clear it."


@dataclass
class Window:
    """The micro-batches behind one gradient, and what the answer did with them."""

    each: np.ndarray  # a row for each micro-batch: the gradient of its own mean loss
    shares: np.ndarray  # what each should count for
    events: list[Event]
    factors: Mapping[str, float]  # the mistakes that multiply the whole gradient by a number
    patterns: Mapping[str, Any] = field(default_factory=dict)  # wrong shares, but for a factor
    before: np.ndarray | None = None  # an older gradient, which should have been cleared

    @property
    def right(self) -> np.ndarray:
        """The large batch's gradient."""
        return self.shares @ self.each

    def expect(self, what: str, got: np.ndarray) -> None:
        """Raise `Wrong` unless `got` is the large batch's gradient."""
        if close(got, self.right):
            return
        if not got.any():
            raise Wrong(f"{what} is missing. {why_no_gradient(self.events)}")
        if not np.isfinite(got).all():
            expect(what, got, self.right)
        if ratio(got, self.right):
            self._expect_size(what, got)
        basis = self.each if self.before is None else np.vstack([self.each, self.before])
        found = np.linalg.lstsq(basis.T, got, rcond=None)[0]
        if not close(found @ basis, got):
            raise Unexplained(
                f"{what} is not made of the gradients of the statement's loss. So either the loss "
                "is another, or `.grad` is changed by something other than one common factor."
            )
        is_in = np.abs(found) * np.abs(basis).max(axis=1) > 1e-5 * np.abs(got).max()
        k = len(self.each)
        if cause := STALE if is_in[k:].any() else self._cause(got, is_in[:k]):
            raise Wrong(f"{what} is wrong. {cause}")
        is_short = found[: k - 1] < self.shares[:-1]
        if close(found[k - 1], self.shares[-1], 1e-3) and is_short.all():
            raise Wrong(
                f"{what} has the last micro-batch's right share, but too little of the earlier "
                "ones. `.grad` is scaled inside the loop, again and again: do that once, after it."
            )
        raise Unexplained(
            f"{what} is wrong. The micro-batches' gradients count for {show(_rounded(found[:k]))}"
            f" in it, but should count for {show(_rounded(self.shares))}."
        )

    def _expect_size(self, what: str, got: np.ndarray) -> None:
        try:
            expect(what, got, self.right, factors=self.factors)
        except Unexplained as fault:
            share = self.shares[0] * (ratio(got, self.right) or 1)
            if share < 0 or np.ptp(self.shares) > 0 or isinstance(fault, Ambiguous):
                raise
            raise Unexplained(
                f"{fault} Each loss is divided by {1 / share:.4g} in all, and should be divided by "
                f"{1 / self.shares[0]:.4g}."
            ) from None

    def _cause(self, got: np.ndarray, is_in: np.ndarray) -> str | None:
        k, place = len(self.each), np.arange(len(self.each))
        patterns = {
            **self.patterns,
            "`.grad` is divided inside the loop, so the earlier micro-batches are divided again "
            "and again. Divide each loss, or divide `.grad` once at the end.": (
                self.shares * float(k) ** place
            ),
            "Each loss is divided by the number of micro-batches so far, not by the number of them "
            "all.": self.shares / (place + 1),
            "Each loss is divided by the number of micro-batches still to come. All those of a "
            "window have the same divisor, its length.": self.shares / (k - place),
            "Backward is called on a running total, so the earlier losses go backward again and "
            "again. Call it on each loss alone.": self.shares * (k - place),
        }
        fitting = [cause for cause, shares in patterns.items() if ratio(got, shares @ self.each)]
        if len(fitting) == 1 and is_in.sum() > 1:
            return fitting[0]
        return None if is_in.all() else self._why_missing(is_in)

    def _why_missing(self, is_in: np.ndarray) -> str | None:
        k, ran = len(is_in), len(set(details(self.events, "forward")))
        backwards = len(details(self.events, "backward"))
        lacks = f"Of the {k} micro-batches, it lacks number {spans(np.flatnonzero(~is_in) + 1)}"
        if ran < k:
            return f"{lacks}: only {ran} went through the model. Does the loop skip some, or stop?"
        if not is_in[:-1].any():
            lacks = "Only the last micro-batch is in it"
        if backwards < k:
            return (
                f"{lacks}: `backward()` ran {times(backwards)} for {counted(k, 'micro-batch')}. It "
                "must run inside the loop, for every one, before the step."
            )
        if details(self.events, "clear") or not is_in[:-1].any():
            return f"{lacks}: the gradients were cleared inside the window, or overwritten."
        return None


def weighting_slips(counts: np.ndarray, unit: str) -> dict[str, np.ndarray]:
    """`Window.patterns` for micro-batches that should be weighted by their `counts` of `unit`."""
    return {
        f"It is a mean of means. Weight each micro-batch by its number of {unit}.": 0 * counts + 1,
        f"Each loss is divided by its {unit}, though it is a mean already. Multiply.": 1 / counts,
        f"Each loss is multiplied by its {unit} twice. A sum over them needs no weight.": counts**2,
        f"Each loss is weighted by the {unit} so far, not by its own.": counts.cumsum(),
        f"Each loss is divided by the {unit} so far, not by them all.": counts / counts.cumsum(),
    }


@dataclass
class Split:
    """A model and micro-batches, for an answer that leaves their large batch's gradient in it."""

    case: Case
    model: nn.Module
    pieces: list[Any]
    loss_fn: Callable[[mg.Tensor, mg.Tensor], mg.Tensor]

    def run(self, *batches: Any, power: float = 1) -> Run:
        """Go backward from each batch's loss, raised to `power`."""

        def step() -> None:
            for x, y in batches:
                (self.loss_fn(self.model(x), y) ** power).backward()

        return measure(step, self.model.parameters())

    def expect(self, answer: Any, explain: Callable[[np.ndarray], None], power: float = 1) -> Run:
        """Judge the answer, and return the plain run. `explain` raises for a wrong gradient."""
        plain = self.run([mg.cat(column) for column in zip(*self.pieces)], power=power)
        before = weights(self.model)
        yours = measure(lambda: answer(self.model, self.pieces), self.model.parameters())
        if not np.array_equal(weights(self.model), before):
            raise Wrong("the weights have changed, but the statement says to make no update.")
        if not close(yours.gradients, plain.gradients):
            explain(yours.gradients)
        advice = why_graphs_pile_up(self.case.events, len(self.pieces[0][0]))
        advice = advice or "Is something from each micro-batch kept? Let go of it before the next."
        expect_memory(self.case, yours, self.run(*self.pieces), plain, advice, slack=1.3)
        return plain


def why_no_gradient(events: list[Event]) -> str:
    """Why `.grad` is None or zero after these events."""
    order = [event.what for event in events if event.what in ("backward", "clear")]
    if "backward" not in order:
        return "`backward()` is never called, so no gradient is ever computed."
    if order[-1] == "clear":
        return "It was cleared after `backward()`, and before it was used. Clear before backward."
    return (
        "`backward()` ran, but `.grad` is None or zero. Either it is wiped afterwards, or the "
        "loss is cut off from the model, by `detach()`, `.item()` or a new tensor."
    )


def why_graphs_pile_up(events: list[Event], rows: int) -> str | None:
    """How these events keep more than one micro-batch of `rows` rows in memory, if they do."""
    if max(details(events, "rows"), default=0) > rows:
        return "The micro-batches are joined into one large batch, which is what does not fit."
    order = [event.what for event in events if event.what in ("forward", "backward")]
    if any(a == b == "forward" for a, b in zip(order, order[1:])):
        return (
            "Every micro-batch's graph is alive at once, because their losses wait for a later "
            "backward. Call backward on each before starting the next."
        )
    if any(details(events, "backward")):
        return "`retain_graph=True` keeps each graph alive after its backward pass. Leave it out."
    return None


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.3g}") for value in np.where(abs(values) < 1e-7, 0, values)]
