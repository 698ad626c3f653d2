"""From a strategy and its limits to a checked `Plan`."""

import inspect
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, update_wrapper
from numbers import Real
from types import MethodType
from typing import Any

from minigrad.backends.sizes import format_size
from minigrad.errors import OutOfMemoryError
from minigrad.planners import auto, from_cuts, genetic, greedy, grid, log, optimal, sqrt
from minigrad.planners.limits import LONG, ONE_FORWARD, Limits
from minigrad.planners.schedule import Graph, Schedule, frees, measure, validate

Strategy = str | Callable[..., Schedule]
"""A planner, or the name of one."""

_NAMED: dict[str, Any] = {"sqrt": sqrt, "log": log, "grid": grid, "genetic": genetic()}
_NAMED |= {"optimal": optimal, "greedy": greedy, "auto": auto}


@dataclass(frozen=True, repr=False)
class Plan:
    """A schedule for a graph, and what it will cost. Print it for a summary.

    Attributes:
        graph: the training step as plain data.
        schedule: its step numbers in the order that they run, replays included.
        strategy: the planner's name.
        rise: the bytes that one call and its backward add, at their peak.
        recompute: work replayed / work of the forward pass.
        history: a genetic search's best plan in each generation, starting with the grid's.
    """

    graph: Graph
    schedule: tuple[int, ...]
    strategy: str
    rise: int
    recompute: float
    history: tuple["Plan", ...] = ()

    @property
    def plain_rise(self) -> int:
        """The rise with no step replayed."""
        return measure(self.graph, range(len(self.graph.steps))).rise

    @cached_property
    def _frees(self) -> list[list[int]]:
        return frees(self.graph, self.schedule)

    def __repr__(self) -> str:
        forward, total, plain = self.graph.forward, len(self.graph.steps), self.plain_rise
        return (
            f"Plan by {self.strategy} for {forward:,} ops and {total - forward:,} derivatives\n"
            f"  rise       {format_size(self.rise)}, against {format_size(plain)} with no replays\n"
            f"  recompute  {self.recompute:.2f} forward passes, "
            f"in {len(self.schedule) - total:,} replayed ops"
        )

    def plot(self) -> Any:
        """Draw which op runs when, what is kept meanwhile, and the bytes that it comes to."""
        from minigrad.viz.charts import plot_plan

        return plot_plan(self)


class PlannedFunction:
    """What either `sublinear` returns: it stands in for a function, and has its latest plan."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise TypeError("Pass the function, and call the result: `sublinear(loss_fn)(x, y)`.")
        update_wrapper(self, fn, updated=())  # type: ignore[arg-type]
        self._fn = fn
        self._plan: Plan | None = None

    @property
    def plan(self) -> Plan:
        """The plan of the latest call."""
        if self._plan is None:
            raise AttributeError("There is no plan yet. Call the function, with gradients on.")
        return self._plan

    def __get__(self: Any, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)  # so it can be a method


def check_strategy(strategy: object) -> None:
    """Raise unless `strategy` is a planner or the name of one."""
    if not callable(strategy) and not (isinstance(strategy, str) and strategy in _NAMED):
        raise ValueError(
            f"Unknown strategy {strategy!r}. Use one of {', '.join(_NAMED)}, "
            "or a function from a Graph to a schedule."
        )


def make_plan(
    graph: Graph,
    strategy: Strategy = "auto",
    budget: int | None = None,
    max_recompute: float | None = None,
) -> Plan:
    """Run a planner on `graph`, and check its schedule against the rules and the limits.

    `budget` bounds the rise in bytes and asks for the least recomputation; `max_recompute` bounds
    the recomputation and asks for the least memory. With neither, the planners that search allow
    one extra forward pass. A limit that cannot be met raises, stating the least found.
    """
    check_strategy(strategy)
    for label, limit in ("budget", budget), ("max_recompute", max_recompute):
        if limit is not None and not (isinstance(limit, Real) and limit >= 0):
            raise ValueError(f"{label} must be a number, 0 or more, but got {limit!r}.")
    limits = Limits(budget, math.inf if max_recompute is None else max_recompute)
    goal = ONE_FORWARD if budget is None and max_recompute is None else limits
    if graph.forward > LONG:
        goal = replace(goal, progress=partial(_count_on_stderr, graph))

    name = strategy if isinstance(strategy, str) else getattr(strategy, "__name__", "a callable")
    # `genetic` without its brackets stands for its default settings, as its name does.
    planner: Any = _NAMED[name] if strategy in (name, genetic) else strategy
    if isinstance(planner, genetic):
        champions = planner.champions(graph, goal)
        history = tuple(_checked(graph, from_cuts(graph, cuts), "genetic") for cuts in champions)
        plan = replace(history[-1], history=history)
    else:
        plan = _checked(graph, _with_limits(planner)(graph, goal), name)
    _enforce(plan, limits)
    return plan


def _with_limits(planner: Callable[..., Schedule]) -> Callable[[Graph, Limits], Schedule]:
    """Adapt a planner of one argument. A second one with a default of its own is left to it."""
    for second in list(inspect.signature(planner).parameters.values())[1:2]:
        is_open = second.default is second.empty or second.default is ONE_FORWARD
        if is_open and second.kind <= second.POSITIONAL_OR_KEYWORD:
            return planner
    return lambda graph, limits: planner(graph)


def _count_on_stderr(graph: Graph, rounds: Sequence[Any], unit: str) -> Iterator[Any]:
    for done, item in enumerate(rounds, 1):
        line = f"\rPlanning {graph.forward:,} ops: {unit} {done} of {len(rounds)}"
        print(line, end="\n" * (done == len(rounds)), file=sys.stderr, flush=True)
        yield item


def _checked(graph: Graph, schedule: Schedule, name: str) -> Plan:
    if not isinstance(schedule, Iterable):
        raise TypeError(f"The planner {name} must return a list of step numbers, not {schedule!r}.")
    schedule = list(schedule)
    validate(graph, schedule)
    profile = measure(graph, schedule)
    return Plan(graph, tuple(profile.schedule.tolist()), name, profile.rise, profile.recompute)


def _enforce(plan: Plan, limits: Limits) -> None:
    other = "" if plan.strategy == "auto" else ', or try strategy="auto"'
    if limits.budget is not None and plan.rise > limits.budget:
        cap = "" if limits.max_recompute == math.inf else " or max_recompute"
        raise OutOfMemoryError(
            f"No plan was found within the budget of {format_size(limits.budget)}. The least that "
            f"{plan.strategy} found is {format_size(plan.rise)} ({plan.rise:,} bytes), replaying "
            f"{plan.recompute:.2f} forward passes. "
            f"Use a smaller batch, or raise the budget{cap}{other}."
        )
    if plan.recompute > limits.max_recompute:
        raise ValueError(
            f"No plan was found within max_recompute={limits.max_recompute:g}. The least that "
            f"{plan.strategy} found is {plan.recompute:.3g}. Raise max_recompute{other}."
        )
