"""Checks for lesson 11. NumPy's own float16 says what overflows and what is rounded away."""

import math
from collections.abc import Callable
from itertools import takewhile
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import optim
from minigrad.course.checking import Case, Exercise, Wrong, values
from minigrad.course.checking.memory import gradients
from minigrad.course.checking.shares import why_no_gradient
from minigrad.course.checking.words import show, times

ceiling = Exercise("11.1", "The largest safe scale", answer="largest_scale", max_lines=500_000)


def _slips_in_scale() -> dict[str, Callable[[np.ndarray], float]]:
    def scale(
        size: Callable[[np.ndarray], float] = lambda g: abs(g).max(),
        log: Callable[[float], float] = np.log2,
        whole: Callable[[float], float] = np.floor,
        limit: float = 65504,
    ) -> Callable[[np.ndarray], float]:
        return lambda g: 2.0 ** whole(log(limit / size(g)))

    right, down = scale(), "The largest gradient would overflow: round the exponent down"
    return {
        "That is the exponent. Return 2 to that power.": lambda g: np.log2(right(g)),
        "It is not a power of two.": scale(whole=float),
        f"{down}, not up.": scale(whole=np.ceil),
        f"{down}, not to the nearest.": scale(whole=np.round),
        f"{down}. `int` rounds a negative one up, so use `floor`.": scale(whole=np.trunc),
        "That is the first scale that overflows. Return the one before.": lambda g: 2 * right(g),
        "Twice that would still fit.": lambda g: right(g) / 2,
        "A gradient of exactly 65,504 still fits.": scale(limit=65503.99),
        "The limit is 65,504, a little below 2¹⁶.": scale(limit=65535),
        "A negative gradient overflows too. Take `abs` before `max`.": scale(np.max),
        "It is set by the smallest gradient, so the largest overflows.": scale(
            lambda g: abs(g).min()
        ),
        "It takes the natural logarithm. Use `log2`.": scale(log=np.log),
        "The division is upside down: it is 65,504 / the size.": scale(log=lambda x: -np.log2(x)),
        "The scale may be less than 1, so the search must go down too.": lambda g: max(1, right(g)),
    }


@ceiling.part("the scale", points=1, cases=1)
def _(largest_scale: Any, case: Case) -> None:
    inputs, right = [], []
    low, high = case.rng.uniform(33_000, 45_000), case.rng.uniform(50_000, 65_000)
    for largest, power in [
        (low, case.integer(10, 14)),
        (-low, case.integer(10, 40)),
        (high, case.integer(10, 40)),
        (low, case.integer(-4, -2)),
        (65504, 8),
        (32764, 8),  # twice this is just over the limit
    ]:
        scaled = case.rng.permutation([8000, largest, -case.integer(10, 900)])
        inputs.append((scaled / 2.0**power,))
        right.append(2.0**power)
    values.expect_formula(largest_scale, inputs, right, _slips_in_scale(), 1e-4)


scaling = Exercise(
    "11.2", "One scaled window", answer="scaled_window", forbid=[mg.GradScaler, mg.GradientMerge]
)


class Window:
    """Two parameters, and losses whose gradients are known, and underflow unless scaled."""

    TINY = 2.0**-30

    def __init__(self, case: Case) -> None:
        self.case, self.k, self.scale = case, case.integer(3, 5), 2.0 ** case.integer(32, 36)
        self.parameters = [mg.zeros(2, requires_grad=True) for _ in range(2)]
        self.optimizer = optim.SGD(self.parameters, lr=1.0)
        self.scheduler = optim.lr_scheduler.StepLR(self.optimizer, 1, 0.5)

    def run(self, answer: Any, max_norm: float, spoil: Any = 1) -> Any:
        """Run the answer on k new losses. The last one's slopes are multiplied by `spoil`."""
        self.slopes = self.case.rng.uniform(1, 2, (self.k, 4)).astype(np.float32)

        def loss(slopes: np.ndarray) -> mg.Tensor:
            # The gradient is TINY times too small while it is float16, and is then restored.
            hidden = (mg.cat(self.parameters) / self.TINY).to(mg.float16).float() * self.TINY
            return (hidden * mg.tensor(slopes.astype(np.float32))).sum()

        with mg.no_grad():
            for p in self.parameters:
                p.zero_()
        self.case.events.clear()
        losses = [*map(loss, self.slopes[:-1]), loss(self.slopes[-1] * spoil)]
        return answer(self.parameters, self.optimizer, self.scheduler, losses, self.scale, max_norm)

    def weights(self) -> np.ndarray:
        """All four weights."""
        return values.numbers(self.parameters).ravel()

    def expect_update(self, answer: Any, max_norm: float) -> None:
        """Raise `Wrong` unless the answer makes one right update and one scheduler step."""
        lr = self.optimizer.param_groups[0]["lr"]
        scale = self.run(answer, max_norm)
        mean = self.slopes.mean(axis=0)
        right, moved = mean * min(1, max_norm / np.linalg.norm(mean)), -self.weights() / lr
        order = [event.what for event in self.case.events]
        if not moved.any():
            raise Wrong(f"the weights did not move. {self.why_still(order)}")
        direction = mean / np.linalg.norm(mean)
        is_clipped = np.linalg.norm(mean) > max_norm
        mistakes = {
            "The gradients were not unscaled.": direction * min(max_norm, self.scale),
            "It was clipped before it was unscaled.": direction * max_norm / self.scale,
            "It was unscaled twice.": mean / self.scale,
            "It is not divided by k.": mean * self.k,
            "It was not clipped, or only after the step.": mean,
            "It was clipped before it was divided by k.": right / self.k if is_clipped else right,
            "The scheduler advanced before the step.": right / 2,
        }
        cause = "It was cleared or unscaled inside the window, which erased the earlier ones."
        if order.count("backward") == 1:
            cause = "Backward is called only once."
        mistakes[f"Only the last micro-batch is in it. {cause}"] = self.slopes[-1] / self.k
        if (steps := order.count("step")) > 1:
            raise Wrong(f"it steps {times(steps)}. A window has one update, at its end.")
        is_known = any(values.close(moved, x, 2e-3) for x in (right, *mistakes.values()))
        if order.count("clip") > 1 and not is_known:
            raise Wrong(
                "it clips each parameter by itself, or inside the window. Clip once, when the sum "
                "is complete and unscaled."
            )
        values.expect("the update", moved, right, mistakes, tolerance=2e-3)
        if not values.close(self.optimizer.param_groups[0]["lr"], lr / 2):
            raise Wrong("the scheduler must advance once for each update.")
        self.expect_ending(scale, self.scale)

    def why_still(self, order: list[str]) -> str:
        """Why a window that fits has not moved the weights."""
        if "backward" in order and "step" not in order:
            return (
                "`optimizer.step()` was never called. No gradient overflows here, unless the "
                "losses are multiplied by more than the scale: check the test for it."
            )
        before_step = list(takewhile(lambda event: event.what != "step", self.case.events))
        if [event.what for event in before_step if event.what != "clip"][-1:] != ["backward"]:
            return why_no_gradient(before_step)
        return "The gradients were zero. They underflow unless the losses are scaled first."

    def expect_ending(self, scale: Any, right: float) -> None:
        """Raise `Wrong` unless the gradients are cleared and the scale returned is `right`."""
        if gradients(self.parameters).any():
            raise Wrong("the gradients were not cleared, so they would spoil the next window.")
        if not values.close(values.as_numbers("the scale returned", scale), right):
            due = "half of the scale after an overflow, and the scale as it is otherwise"
            raise Wrong(f"it returns {show(scale)}, not {show(right)}. Return {due}.")


@scaling.part("a window that fits", points=2, cases=2)
def _(scaled_window: Any, case: Case) -> None:
    Window(case).expect_update(scaled_window, max_norm=[100.0, 1.0][case.index])


@scaling.part("a window that overflows", points=1, cases=4)
def _(scaled_window: Any, case: Case) -> None:
    window, large = Window(case), 2.0**20
    spoil, kind, cause = [
        (large, "inf", "`isnan` misses it, and the losses may be finite. Test `.grad` for inf."),
        (math.nan, "nan", "It is skipped for inf, so look for nan too, as `isfinite` does."),
        ([large, 1, 1, 1], "inf", "One entry of one parameter is enough: *all* must be finite."),
        ([1, 1, 1, -large], "-inf", "It is in the last parameter only. Test all, for either sign."),
    ][case.index]
    scale = window.run(scaled_window, 100.0, spoil)
    if window.weights().any():
        raise Wrong(f"a gradient was {kind}, but the update was not skipped. {cause}")
    if window.optimizer.param_groups[0]["lr"] != 1:
        raise Wrong("the scheduler advanced, although the update was skipped.")
    window.expect_ending(scale, window.scale / 2)
    window.expect_update(scaled_window, 100.0)


compensated = Exercise("11.3", "Weights in float16 after all", answer="add_update")


def _why_not_carried(add_update: Any) -> str:
    """Follow two updates of a weight of 1, whose neighbours in float16 are 1 / 1024 apart."""

    def once(leftover: float, update: float) -> list[float]:
        result = add_update(*(np.full(8, x / 1024, np.float16) for x in (1024, leftover, update)))
        return [float(result[0][0]) * 1024 - 1024, float(result[1][0]) * 1024]

    _, lost = once(0, 0.25)
    if lost == 1024:
        return "The two results are the wrong way round. Return `(w, leftover)`."
    if lost == 0:
        return "`leftover` stays 0, so what rounding throws away is lost. Keep that part in it."
    moved, after = once(lost, 0.25)
    if moved == 0 and after == lost and once(3 * lost, 0.125)[0] == 0:
        return "`leftover` is filled, but never used. Add it to the next update."
    if moved == 0 and abs(after) < abs(lost):
        return "`leftover` is used with the wrong sign, so it cancels what was lost."
    moved, after = once(3 * lost, 0.125)
    if moved == 0:
        return (
            "`leftover` grows, but never reaches `w`. Add it to the update first: one at a time, "
            "each is rounded away."
        )
    return (
        "`w` moves by a rounded amount, `new - w`: the leftover must be the amount that you tried "
        "to add, the old leftover included, minus that."
    )


@compensated.part("a thousand small updates", points=3, cases=2)
def _(add_update: Any, case: Case) -> None:
    start = case.rng.uniform(1, 1.5, 8).astype(np.float16)
    updates = (case.rng.uniform(0, 4e-4, (1000, 8)) * case.rng.choice([-1, 1], 8)).astype("f2")
    state = start.copy(), np.zeros(8, np.float16)
    for update in updates:
        state = values.unpack(add_update(*state, update.copy()), "w", "leftover")
        if any(x.dtype != np.float16 for x in state):
            raise Wrong("both results must be float16. Nothing may be stored in float32.")
    right = start + updates.sum(axis=0, dtype=np.float64)
    if not values.close(state[0], right, 2e-3):
        fault = f"after 1,000 updates a weight is off by {np.abs(state[0] - right).max():.2g}."
        if values.close(state[0], start, 0.02):
            fault = "the weights have hardly moved: the updates were rounded away."
        raise Wrong(f"{fault} {_why_not_carried(add_update)}")
