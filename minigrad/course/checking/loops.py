"""Watch a student's training loop from inside, and name the fault in any update that it makes.

The model is linear regression, so the gradient at any weights and on any rows has a closed form.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn, optim
from minigrad.course.checking.case import Case, Event, Unexplained, Wrong, details
from minigrad.course.checking.memory import gradients, weights
from minigrad.course.checking.shares import (
    Window,
    weighting_slips,
    why_graphs_pile_up,
    why_no_gradient,
)
from minigrad.course.checking.values import close, divisions, numbers, ratio
from minigrad.course.checking.words import counted, spans, times

FEATURES = 16  # more than a window has micro-batches, so that their gradients can be told apart
ROWS = 7  # in a micro-batch. It is no k, so that a factor of 7 has one explanation


@dataclass(frozen=True)
class Update:
    """What `optimizer.step()` found when it was called."""

    after: int  # how many micro-batches had been through the model
    weights: np.ndarray
    gradient: np.ndarray
    lr: float
    events: list[Event]  # since the update before


class WatchedModel(nn.Linear):
    """A linear model that records which batches it sees, and refuses a joined one."""

    def __init__(self, case: Case, inputs: Sequence[mg.Tensor]) -> None:
        super().__init__(FEATURES, 1)
        self.case, self.largest = case, max(len(x) for x in inputs)
        self.numbers = {x[0, 0].item(): number for number, x in enumerate(inputs)}
        self.seen: list[int] = []

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        """Check the batch, record it, and run the layer."""
        if isinstance(x, mg.Tensor) and len(x) > self.largest:
            raise Wrong("the batches were joined into one, which is what does not fit in memory.")
        if not isinstance(x, mg.Tensor) or (first := numbers(x).flat[0]) not in self.numbers:
            raise Wrong("the model is given something other than the `x` of a pair `(x, y)`.")
        if mg.is_grad_enabled():
            self.seen.append(self.numbers[first])
            self.case.note("forward", self.seen[-1])
        return super().forward(x)


class WatchedSGD(optim.SGD):
    """SGD that records every update, so that a check can inspect them afterwards."""

    def __init__(self, model: WatchedModel) -> None:
        super().__init__(model.parameters(), lr=0.1)
        self.model, self.left_at, self.first_event = model, weights(model), 0
        self.updates: list[Update] = []

    def step(self) -> None:
        """Record the weights, the gradient and the learning rate, then update."""
        model, events = self.model, self.model.case.events
        self.expect_unmoved()
        gradient, lr = gradients(model.parameters()), self.param_groups[0]["lr"]
        since = events[self.first_event :]
        self.updates.append(Update(len(model.seen), weights(model), gradient, lr, since))
        super().step()
        self.left_at, self.first_event = weights(model), len(events)

    def expect_unmoved(self) -> None:
        """Raise `Wrong` if anything but this optimizer has changed the weights."""
        if not np.array_equal(weights(self.model), self.left_at, equal_nan=True):
            raise Wrong(
                "the weights were changed by hand, or by another optimizer. Only the `step()` of "
                "the `optimizer` that you are given may move them."
            )


class Loop:
    """A model, an optimizer and batches of the given sizes, to hand to a training loop."""

    def __init__(self, case: Case, sizes: Sequence[int]) -> None:
        self.case, self.sizes = case, np.array(sizes)
        self.batches = [(case.normal(n, FEATURES) / 2, case.normal(n, 1)) for n in sizes]
        self.model = WatchedModel(case, [x for x, _ in self.batches])
        self.optimizer = WatchedSGD(self.model)

    def stream(self) -> Iterator[tuple[mg.Tensor, mg.Tensor]]:
        """The batches, for a loop that may not look ahead."""
        for given, batch in enumerate(self.batches):
            if len(self.model.seen) < given:
                raise Wrong("the stream was read ahead. Finish a micro-batch, then take the next.")
            yield batch

    def gradient(self, weights: np.ndarray, batch: Any) -> np.ndarray:
        """The gradient of the mean squared error on one batch."""
        x, y = map(numbers, batch)
        x = np.c_[x, np.ones(len(x))]  # the bias is the weight of a feature that is always 1
        return 2 * x.T @ (x @ weights - y[:, 0]) / len(x)

    def expect_updates(self, k: int, max_norm: float = np.inf, scale: float = 1.0) -> None:
        """Each window of `k` must end in one update, on the large batch's clipped gradient."""
        self.optimizer.expect_unmoved()
        self._expect_each_batch_once(k)
        self._expect_timing(k)
        before = None
        for number, update in enumerate(self.optimizer.updates):
            if not update.gradient.any():
                raise Wrong(f"`step()` found no gradient. {self._why_none(update)}")
            window = self._window(update, number * k, k, scale, before)
            what = f"the gradient at update {number + 1}" + (f" (k = {k})" if k > 1 else "")
            if not close(update.gradient, clip(window.right, max_norm)):
                self._expect_clipping(what, update, window, max_norm, scale)
                window.expect(what, update.gradient)
            before = update.gradient
        if k > 1 and (cause := why_graphs_pile_up(self.case.events, max(self.sizes))):
            raise Wrong(f"the updates are right, but no memory is saved. {cause}")

    def _window(self, update: Update, start: int, k: int, scale: float, before: Any) -> Window:
        rows = self.sizes[start : update.after]
        batches = self.batches[start : update.after]
        each = np.array([self.gradient(update.weights, batch) for batch in batches])
        shares = rows / rows.sum()
        patterns = weighting_slips(rows, "rows") if np.ptp(rows) else {}
        if scale != 1:
            mid = (
                "It was unscaled mid-window, so scaled and unscaled gradients were added together."
            )
            patterns[mid] = shares * scale ** np.arange(len(rows))
        factors = self._factors(start, len(rows), k, scale)
        return Window(each, shares, update.events, factors, patterns, before)

    def _factors(self, start: int, length: int, k: int, scale: float) -> dict[str, float]:
        """The slips of division in the window of `length` micro-batches from `start`."""
        n, rows = len(self.batches), self.sizes[start : start + length]
        factors = {}
        if scale != 1:
            factors = {
                "It is still multiplied by the loss scale.": scale,
                "It is divided by the loss scale twice.": 1 / scale,
                "It is multiplied by the scale, as `scaled_loss` was already. Divide.": scale**2,
            }
        if np.ptp(self.sizes) > 0:
            if start:
                since = (
                    "It is divided by all the rows since the start. Count afresh in each window."
                )
                factors[since] = rows.sum() / self.sizes[: start + length].sum()
            sizes = {"the window's rows": rows.sum(), "k": k, "the last one's rows": rows[-1]}
            return factors | divisions("the window's rows", sizes)
        if k == 1:
            return {
                "The loss is a sum over the rows, and should be their mean.": ROWS,
                "The loss is a mean already, and is divided by the rows again.": 1 / ROWS,
                "The loss is divided by the number of batches, but each has its own update.": 1 / n,
            }
        sizes = {"the number of all the micro-batches": n, "the rows of a micro-batch": ROWS}
        if length < k:
            short = f"This short last window has {counted(length, 'micro-batch')}"
            return {
                f"{short}, but was divided by k.": length / k,
                f"{short}, and is not divided by that number.": length,
            }
        if n > k and n % k:
            sizes["the length of the last window"] = n % k
        elif n > k:
            sizes["the number of windows"] = n // k
        return divisions("k", {"k": k, **sizes})

    def _why_none(self, update: Update) -> str:
        if details(self.case.events, "backward") and not details(update.events, "backward"):
            return "It comes before `backward()`, which computes the gradient that it needs."
        return why_no_gradient(update.events)

    def _expect_each_batch_once(self, k: int) -> None:
        n, seen = len(self.batches), self.model.seen
        unit = "micro-batch" if k > 1 else "batch"
        if not seen:
            raise Wrong(
                "the model is never run with gradients on, so there is nothing to learn from."
            )
        if sorted(seen) == list(range(n)):
            return
        ran = f"of {counted(n, unit)}, the model ran on number {spans(i + 1 for i in seen)}."
        if seen == list(range(n - n % k)):
            cause = "The short last window is dropped: it needs an update too."
        elif seen == list(range(len(seen))):
            cause = "The loop ends too soon."
        else:
            cause = f"Each {unit} must be used just once. Look at the indices that choose them."
        raise Wrong(f"{ran} {cause}")

    def _expect_timing(self, k: int) -> None:
        n = len(self.batches)
        got, due = [update.after for update in self.optimizer.updates], [*range(k, n, k), n]
        if got == due:
            return
        if not got and n >= k:
            advice = " If it is under an `if`, that is never true." * (k > 1)
            raise Wrong(f"`optimizer.step()` was never called, so the weights never moved.{advice}")
        unit = "micro-batches" if k > 1 else "batches"
        fault = f"the updates came after {unit} {got}, but are due after {due}."
        causes = {
            "The short last window is dropped: it needs an update too.": n % k and got == due[:-1],
            "The last update is on an empty window. Make one only if micro-batches are waiting.": (
                got == [*due, n]
            ),
            "There is only one update: `step()` is outside the loop.": got == [n],
            "`step()` comes before the forward and backward passes.": got[:1] == [0],
            "There is an update for every micro-batch, so nothing accumulates.": (
                got[:n] == list(range(1, n + 1))
            ),
            "The condition is the wrong way round: it steps everywhere but at a window's end.": (
                k > 2 and got == [i for i in range(1, n + 1) if i % k]
            ),
            "It counts rows, but k is a number of micro-batches.": (
                np.ptp(self.sizes) > 0
                and len(got) > len(due) + 1
                and got[:1] == [np.argmax(self.sizes.cumsum() >= k) + 1]
            ),
            "Off by one: `i % k == 0` is already true at i = 0.": got[:2] == [1, k + 1],
            "Off by one: counting from 0, `i % k == 0` is true one micro-batch after a window "
            "has ended. Test `(i + 1) % k`.": got[:1] == [k + 1] and got[1:2] != [2 * k + 2],
            "Off by one: each window has k + 1 micro-batches.": got[:2] == [k + 1, 2 * k + 2],
            "Off by one: the first window ends one micro-batch too soon.": got[:1] == [k - 1],
            "Only the first window ends in an update. Start the count again, or use `%`.": (
                got in ([k], [k, n]) and len(due) > 2
            ),
            "After the first window it steps every time. Start the count again after an update.": (
                got == list(range(k, n + 1))
            ),
        }
        for cause, fits in causes.items():
            if fits:
                raise Wrong(f"{fault} {cause}")
        raise Unexplained(f"{fault} Look at the condition that ends a window (k = {k}).")

    def _expect_clipping(
        self, what: str, update: Update, window: Window, max_norm: float, scale: float
    ) -> None:
        """Raise `Wrong` if it is the clipping that spoils an update's gradient."""
        got, right = update.gradient, window.right
        norm, limits = np.linalg.norm(got), details(update.events, "clip")
        is_parallel = ratio(got, right) is not None
        if is_parallel and limits and close(norm, limits[-1]) and not close(norm, max_norm):
            raise Wrong(f"{what} is clipped to {limits[-1]:.3g}, not to `max_norm`.")
        if np.linalg.norm(right) <= max_norm:  # clipping should have done nothing
            if is_parallel and close(norm, max_norm):
                raise Wrong(f"{what} was stretched to `max_norm`. Clipping only ever shrinks.")
            return
        order = [event.what for event in update.events if event.what in ("backward", "clip")]
        rows = self.sizes[update.after - len(window.each) : update.after].sum()
        if close(got, right) and not details(self.case.events, "clip"):
            cause = "It was not clipped."
        elif close(got, right) and not limits:
            cause = "It was not clipped until after the step, which is too late."
        elif order[-1:] == ["backward"] and len(limits) == 1:
            cause = "It was clipped before the window's last `backward()`. Clip after it."
        elif close(got, right) and not close(limits[-1], max_norm):
            cause = f"Its limit is {limits[-1]:.3g}, but `max_norm` is {max_norm:.3g}."
        elif close(got, right):
            cause = "The clipping had no effect. `model.parameters()` can be looped over only once."
        elif "clip" in order and "backward" in order[order.index("clip") :]:
            cause = "It was clipped per micro-batch, which turns it towards the last. Clip once."
        elif len(limits) > 1 and not is_parallel:
            cause = (
                f"`clip_grad_norm_` ran {times(len(limits))}: each parameter was clipped by "
                "itself. The norm is that of all the gradients together."
            )
        elif (
            is_parallel
            and scale != 1
            and any(close(norm * scale * d, max_norm, 1e-3) for d in (1, rows))
        ):
            cause = "It was clipped before it was unscaled."
        elif is_parallel and any(close(norm * d, max_norm, 1e-3) for d in (len(window.each), rows)):
            cause = "It was clipped before it was divided. Clip the finished gradient."
        else:
            raise Unexplained(
                f"{what} should be the window's whole gradient, shrunk by one factor to a norm of "
                f"{max_norm:.3g}. It is not, and its norm is {norm:.3g}."
            )
        raise Wrong(f"{what} is wrong. {cause}")


def clip(gradient: np.ndarray, max_norm: float) -> np.ndarray:
    """The gradient, scaled down if its norm is above `max_norm`."""
    return gradient * min(1.0, max_norm / float(np.linalg.norm(gradient)))
