"""`sublinear` for PyTorch: record forward, rehearse backward, plan, and follow the plan."""

import functools
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import torch

from minigrad.backends.sizes import parse_size
from minigrad.planners.build import prune
from minigrad.planners.limits import Limits
from minigrad.planners.plan import Plan, PlannedFunction, Strategy, check_strategy, make_plan
from minigrad.planners.schedule import Graph, Step, measure
from minigrad.pytorch import private, refusals
from minigrad.pytorch.execution import Execution, Rehearsal, nodes_behind
from minigrad.pytorch.recording import DEL, Recording

MOST_PLANS = 64
MOST_GROWTH = 10  # how much larger than planned a value may be, before a new plan is worth making
_is_recording = ContextVar("is_recording", default=False)


def sublinear(
    fn: Callable[..., Any] | None = None,
    strategy: Strategy = "auto",
    budget: float | str | None = None,
    max_recompute: float | None = None,
) -> Any:
    """Make a PyTorch function train in less memory, with the same gradients. Also a decorator.

    Each call runs `fn` once, as usual, but stores only the values that a plan keeps. Backward
    replays the others. The first call makes the plan, which takes some seconds and one more forward
    pass. Other shapes reuse it, unless they are far larger or could break the budget. `.plan` is
    the latest `Plan`, with the figures of the shapes that it was made for.

    Args:
        fn: a function or module. It returns a tensor, or tuples, lists and dicts of them.
        strategy: a planner or its name, as for `minigrad.sublinear`.
        budget: the most that a call and its backward may add to memory, such as "2 GiB". The
            planner then looks for the least recomputation.
        max_recompute: the most work to replay, in forward passes. The planner then looks for the
            least memory. With neither limit, the planners that search allow 1.

    >>> import torch
    >>> model = torch.nn.Sequential(*[torch.nn.Tanh() for _ in range(36)])
    >>> planned = sublinear(lambda x: model(x).sum(), strategy="sqrt")
    >>> planned(torch.ones(256, 256, requires_grad=True)).backward()
    >>> planned.plan.rise < planned.plan.plain_rise / 2
    True
    """
    check_strategy(strategy)
    nbytes = None if budget is None else parse_size(budget)
    decorate = functools.partial(Planned, strategy, nbytes, max_recompute)
    return decorate if fn is None else decorate(fn)


class Planned(PlannedFunction):
    """What `sublinear` returns."""

    def __init__(self, strategy: Strategy, budget: int | None, max_recompute: Any, fn: Any) -> None:
        super().__init__(fn)
        self._budget = budget
        self._planner = functools.partial(_plan, strategy, budget, max_recompute)
        self._plans: dict[Any, Plan] = {}  # by what was recorded
        self._guesses: dict[bool, Plan] = {}  # the latest, with gradients alive and without
        self._leaves: list[weakref.ref] = []

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _is_recording.get() or not torch.is_grad_enabled():
            # It is part of a larger plan, or nothing is stored.
            return self._fn(*args, **kwargs)
        # A wrong guess costs time and nothing else: the recording notices, and keeps nothing.
        recording = Recording(self._guesses.get(self._is_accumulating()), self._suits)
        execution = Execution(recording)
        first_node, token = private.next_node_number(), _is_recording.set(True)
        try:
            with recording.running(execution.unpack):
                result = self._fn(*args, **kwargs)
            self._follow_plan(result, first_node, recording, execution)
        except BaseException:
            recording.undo()
            raise
        finally:
            _is_recording.reset(token)
        return result

    def _follow_plan(
        self, result: Any, first_node: int, recording: Recording, execution: Execution
    ) -> None:
        """Find or make the plan for what was recorded, if that has a backward pass."""
        outside = recording.finish()
        tensors = [x for x in private.tree_leaves(result) if isinstance(x, torch.Tensor)]
        outputs = [x for x in tensors if x.grad_fn is not None]
        if recording.stored and not outputs:
            fix = "Return the loss itself, alone or in a tuple, a list or a dict."
            raise refusals.refusal("a function that returns no tensor with a gradient", fix)
        if not outputs:
            return
        nodes, leaves = nodes_behind(outputs, first_node)
        alive = (reference() for reference in recording.tensors)  # such as a loss put in a list
        reached = {None, *nodes}
        if aside := [x for x in alive if x is not None and x.grad_fn not in reached]:
            outputs += aside
            nodes, leaves = nodes_behind(outputs, first_node)
        forward = tuple(recording.steps)
        stored = tuple(view.source for view in recording.stored if isinstance(view.source, int))
        names = tuple(node.name() for node in nodes)
        key = tuple(map(_wiring, forward)), stored, names, tuple(x.grad is None for x in leaves)
        plan = self._plans.pop(key, None)
        if plan is None or not all(self._suits(plan, *step) for step in enumerate(forward)):
            execution.rehearsal = Rehearsal(outputs[0].device)
            backward = execution.rehearsal.run(outputs, nodes, outside)
            execution.rehearsal = None
            plan = self._planner(Graph((*forward, *backward), len(forward)))
        self._plans[key] = plan  # as the newest
        if len(self._plans) > MOST_PLANS:
            del self._plans[next(iter(self._plans))]
        self._plan, self._leaves = plan, [weakref.ref(leaf) for leaf in leaves]
        self._guesses[self._is_accumulating()] = plan
        execution.start(plan, nodes)

    def _suits(self, plan: Plan, number: int, step: Step) -> bool:
        """Whether a plan has this step, at a size for which the plan is still a good one."""
        planned = plan.graph.steps[min(number, plan.graph.forward - 1)]
        growth = MOST_GROWTH if self._budget is None else self._budget / max(plan.rise, 1)
        fits = step.nbytes <= planned.nbytes * min(growth, MOST_GROWTH)
        return fits and _wiring(step) == _wiring(planned)

    def _is_accumulating(self) -> bool:
        """Gradients that exist already take no new memory, and that changes the best plan."""
        return any(getattr(leaf(), "grad", None) is not None for leaf in self._leaves)


def _plan(strategy: Strategy, budget: int | None, max_recompute: Any, graph: Graph) -> Plan:
    """Plan for a forward pass in which Python, and not the schedule, decides what is alive."""
    # A planner takes a "del" step for a reader, and is slow to drop what it reads. So first plan
    # as if variables let go at once. The peak is nearly always in backward, and then that holds.
    hasty = tuple(replace(step, reads=()) if step.name == DEL else step for step in graph.steps)
    plan = make_plan(replace(graph, steps=hasty), strategy, budget, max_recompute)
    found = [measure(graph, _replays_in_backward(plan))]
    if found[0].rise > (plan.rise if budget is None else budget):
        plan = make_plan(graph, strategy, budget, max_recompute)
        found.append(measure(graph, _replays_in_backward(plan)))

    def best(graph: Graph) -> list[int]:
        return Limits(budget).best(found)

    best.__name__ = plan.strategy
    return replace(make_plan(graph, best, budget, max_recompute), history=plan.history)


def _replays_in_backward(plan: Plan) -> list[int]:
    """A plan's schedule, less any replay inside the forward pass."""
    forward = plan.graph.forward
    backward = plan.schedule[plan.schedule.index(forward - 1) + 1 :]
    return prune(plan.graph, [*range(forward), *backward])


def _wiring(step: Step) -> tuple:
    """What a schedule needs of a step. It is valid whatever the sizes."""
    return step.name, step.reads, step.overwrites
