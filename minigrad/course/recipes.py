"""Mixes of micro-batch, plan and precision: what each costs, and a search for the cheapest."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn, optim
from minigrad.backends.sizes import parse_size
from minigrad.nn import functional as F
from minigrad.planners.plan import Strategy, check_strategy

__all__ = ["LAUNCH", "Job", "Recipe", "Score", "Trial"]

LAUNCH = 1_000_000
"""The work that we charge for starting a kernel, whatever its size. It is a model, not a clock."""

_ATTEMPTS = 6  # plan budgets that the search tries for one k and one precision


@dataclass(frozen=True)
class Recipe:
    """One way to make an update.

    Attributes:
        k: how many micro-batches the batch is cut into.
        plan_budget: `mg.sublinear`'s budget for one micro-batch, or None for no plan.
        half: whether activations are float16, with a loss scaler.
        strategy: the planner, or its name.
    """

    k: int = 1
    plan_budget: float | str | None = None
    half: bool = False
    strategy: Strategy = "auto"

    def __post_init__(self) -> None:
        if not isinstance(self.k, int | np.integer) or self.k < 1:
            raise ValueError(f"k counts micro-batches: use 1 or more, not {self.k!r}.")
        if self.half not in (True, False):
            raise ValueError(f"half is True or False, not {self.half!r}.")
        check_strategy(self.strategy)
        if isinstance(self.plan_budget, float) and 0 < self.plan_budget < 100:
            raise ValueError(f'A bare plan_budget is in bytes. Try "{self.plan_budget} MiB".')
        if self.plan_budget is not None:
            object.__setattr__(self, "plan_budget", parse_size(self.plan_budget))
        elif self.strategy != "auto":
            raise ValueError('A strategy needs a plan_budget to work to, such as "2 MiB".')

    def __str__(self) -> str:
        plan = "no plan"
        if self.plan_budget is not None:
            plan = f"a plan within {mg.format_size(parse_size(self.plan_budget))}"
        return f"k = {self.k}, {plan}, {'float16' if self.half else 'float32'}"


@dataclass(frozen=True, repr=False)
class Trial:
    """One update by a recipe.

    Attributes:
        rise: the bytes that the update adds, at its peak.
        planned_rise: the part of that which its plan foresaw, or 0 with no plan.
        cost: its work, with `LAUNCH` for each kernel, as a multiple of the plain update's.
    """

    recipe: Recipe
    rise: int
    planned_rise: int
    cost: float
    tape: mg.MemoryTape

    def __repr__(self) -> str:
        return f"{self.recipe}: rise {mg.format_size(self.rise)}, cost {self.cost:.2f}"


@dataclass(frozen=True, repr=False)
class Score:
    """The best known cost ÷ yours, as `points` out of 100, or 0 over budget. It prints why."""

    points: int
    verdict: str

    def __repr__(self) -> str:
        return f"{self.verdict}\nScore: {self.points} of 100."


class Job:
    """Training the language model that `build()` makes on batches of `batch` × `tokens`, by AdamW.

    Every update is measured on meta, with clipping, after a first one has made AdamW's state.

    >>> from minigrad.course.recipes import Job, Recipe
    >>> job = Job(lambda: models.gpt(10, context=32, layers=1, width=16, heads=2), 8, 32)
    >>> job.measure(Recipe(k=4)).rise < job.measure(Recipe()).rise / 2
    True
    """

    def __init__(self, build: Callable[[], nn.Module], batch: int, tokens: int) -> None:
        self.batch, self.tokens = batch, tokens
        with mg.device("meta"):
            self._model = build()
        self._optimizer = optim.AdamW([p for p in self._model.parameters() if p.requires_grad])
        self._record(Recipe())
        self._plain_cost = _cost(self._record(Recipe())[0])
        self._tried: dict[Recipe, Trial | str] = {}  # text says why no plan was found

    def measure(self, recipe: Recipe) -> Trial:
        """Try one recipe. Raises `mg.OutOfMemoryError` if no plan is within its `plan_budget`."""
        if isinstance(trial := self._cached_trial(recipe), str):
            raise mg.OutOfMemoryError(trial)
        return trial

    def best(self, budget: float | str) -> Trial:
        """The cheapest recipe that a search finds within `budget`.

        It considers every k in both precisions. A plan and a larger k only add to the cost, so it
        stops raising k where even the unplanned recipe costs more than one that fits.
        """
        budget, best = parse_size(budget), None
        # Every recipe ends with all the gradients alive, so there is no point in searching below.
        gradients = self.measure(Recipe()).tape.peak_of("gradient")
        for half in (True, False) if budget >= gradients else ():
            for k in range(1, self.batch + 1):
                trial = self.measure(Recipe(k, half=half))
                to_beat = best.cost if best else math.inf
                if trial.cost >= to_beat:
                    break
                if trial.rise <= budget:
                    best = trial
                else:
                    best = self._fit_with_plan(trial.recipe, budget, to_beat) or best
        if best is None:
            raise mg.OutOfMemoryError(
                f"No recipe was found within {mg.format_size(budget)}, even a row at a time. "
                "Raise the budget, shorten the rows, or train fewer of the parameters."
            )
        return best

    def score(self, recipe: Recipe, budget: float | str) -> Score:
        """Mark a recipe against the `best`, with a hint at what to change."""
        budget, yours = parse_size(budget), self._cached_trial(recipe)
        if isinstance(yours, str):
            return Score(0, f"{recipe}: {yours} A larger k makes a smaller batch.")
        if yours.rise > budget:
            fix = "give it a plan_budget" if recipe.plan_budget is None else "lower the plan_budget"
            over = f"{mg.format_size(yours.rise - budget)} over the budget"
            return Score(0, f"{yours}\nThat is {over}. Raise k, or {fix}.")
        try:
            best = self.best(budget)
        except mg.OutOfMemoryError:
            return Score(100, f"{yours}\nThat fits, where the search found nothing that does.")
        points = int(100 * (best.cost / yours.cost))
        verdict = f"It fits. The lowest known estimate is {best.cost:.2f}. {_hint(yours, best)}"
        return Score(points, f"{yours}\n{verdict}")

    def _fit_with_plan(self, recipe: Recipe, budget: int, to_beat: float) -> Trial | None:
        """The recipe with the largest plan budget that fits, if it costs less than `to_beat`.

        An update holds more than its plan knows of: the batch, and the earlier micro-batches'
        gradients. So measure, and take the excess off the plan's budget.
        """
        room = budget
        for _ in range(_ATTEMPTS):
            trial = self._cached_trial(replace(recipe, plan_budget=max(room, 0)))
            if tightest := isinstance(trial, str) and room < budget:  # did we take off too much?
                thriftiest = replace(recipe, plan_budget=budget, strategy=_least_memory_schedule)
                trial = self._cached_trial(replace(recipe, plan_budget=self._record(thriftiest)[1]))
            if isinstance(trial, str) or trial.cost >= to_beat:
                return None
            if trial.rise <= budget:
                return trial
            if tightest:
                return None
            room = trial.planned_rise - (trial.rise - budget)
        return None

    def _cached_trial(self, recipe: Recipe) -> Trial | str:
        if not isinstance(recipe, Recipe):
            raise TypeError(f"Give a recipe, such as `Recipe(k=2, half=True)`, not {recipe!r}.")
        if recipe.k > self.batch:
            raise ValueError(f"A batch of {self.batch} cannot be cut in {recipe.k}. Lower k.")
        if recipe not in self._tried:
            try:
                tape, planned_rise = self._record(recipe)
                cost = _cost(tape) / self._plain_cost
                self._tried[recipe] = Trial(recipe, tape.rise, planned_rise, cost, tape)
            except mg.OutOfMemoryError as error:
                self._tried[recipe] = str(error)
        return self._tried[recipe]

    def _record(self, recipe: Recipe) -> tuple[mg.MemoryTape, int]:
        def loss_fn(x: mg.Tensor, y: mg.Tensor) -> mg.Tensor:
            with mg.autocast(enabled=recipe.half):
                return F.cross_entropy(self._model(x).flatten(0, 1), y.flatten())

        run: Any = loss_fn
        if recipe.plan_budget is not None:
            run = mg.sublinear(loss_fn, recipe.strategy, recipe.plan_budget)
        scaler = mg.GradScaler() if recipe.half else None
        merge = mg.GradientMerge(self._optimizer, recipe.k, clip_norm=1.0, scaler=scaler)
        self._optimizer.zero_grad()  # a recipe that failed half-way may have left gradients
        planned_rise = 0
        with mg.device("meta"), mg.enable_grad(), mg.MemoryTape() as tape:
            for ids in np.array_split(np.zeros((self.batch, self.tokens), np.int64), recipe.k):
                loss = run(mg.tensor(ids), mg.tensor(ids))
                merge.backward(loss, count=ids.size)
                if run is not loss_fn:
                    planned_rise = max(planned_rise, run.plan.rise)
        return tape, planned_rise


def _least_memory_schedule(graph: mg.planners.Graph) -> list[int]:
    """The schedule of least rise, however much it replays."""
    return mg.planners.auto(graph, mg.planners.Limits())


def _cost(tape: mg.MemoryTape) -> int:
    return sum(kernel.work + LAUNCH for kernel in tape.kernels)


def _hint(yours: Trial, best: Trial) -> str:
    if yours.cost <= best.cost:
        return "You have beaten it." if yours.cost < best.cost else "You have matched it."
    if yours.recipe.half != best.recipe.half:
        return "Try the other precision."
    if yours.recipe.k > best.recipe.k:
        return "Try fewer micro-batches, and let a plan make up the difference."
    if yours.recipe.k < best.recipe.k:
        return "Try more micro-batches, so that less is replayed."
    return "Your k and precision are right. Give the plan all the room that the budget allows."
