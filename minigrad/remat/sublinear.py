"""`sublinear`: record a function, plan what to keep and what to replay, and run the plan."""

import functools
from collections.abc import Callable
from typing import Any

from minigrad.backends import mode
from minigrad.backends.probe import remember
from minigrad.backends.sizes import parse_size
from minigrad.planners.plan import Plan, PlannedFunction, Strategy, check_strategy, make_plan
from minigrad.planners.schedule import Graph
from minigrad.remat.checkpoint import refuse_pytorch
from minigrad.remat.execution import Execution
from minigrad.remat.recording import Recorder
from minigrad.remat.rehearsal import fingerprint, rehearse


def sublinear(
    fn: Callable[..., Any] | None = None,
    strategy: Strategy = "auto",
    budget: float | str | None = None,
    max_recompute: float | None = None,
    *,
    in_place: bool = True,
) -> Any:
    """Make `fn` train in less memory, with the same gradients. It also works as a decorator.

    Each call records `fn` without running a kernel, so `fn` cannot read values (`.item()`, `if`).
    A graph that has not been seen before is planned; `.plan` is the latest `Plan`, and
    `.prepare(*args)` returns it without running anything.

    Args:
        fn: a function or module. It may take and return anything.
        strategy: "auto", "sqrt", "log", "grid", "genetic", "optimal", "greedy", or a function
            from a `Graph`, and `Limits` if it wants them, to a schedule.
        budget: the most that a call and its backward may add to memory, such as "2 GiB". The
            planner then looks for the least recomputation.
        max_recompute: the most work to replay, in forward passes. The planner then looks for the
            least memory. With neither limit, the planners that search allow 1.
        in_place: whether an op may write its result over an input that nobody will read again.

    >>> model = nn.Sequential(*[nn.Tanh() for _ in range(100)])
    >>> planned = mg.sublinear(lambda x: model(x).sum())
    >>> with mg.MemoryTape() as tape:
    ...     planned(mg.ones(256, 1024, requires_grad=True)).backward()
    >>> tape.rise < planned.plan.plain_rise / 5
    True
    """
    check_strategy(strategy)
    nbytes = None if budget is None else parse_size(budget)
    planner = functools.partial(
        make_plan, strategy=strategy, budget=nbytes, max_recompute=max_recompute
    )
    decorate = functools.partial(Planned, planner=planner, in_place=in_place)
    return decorate if fn is None else decorate(fn)


class Planned(PlannedFunction):
    """What `sublinear` returns."""

    def __init__(self, fn: Any, planner: Callable[..., Plan], in_place: bool) -> None:
        super().__init__(fn)
        self._in_place = in_place
        self._planner = functools.lru_cache(maxsize=64)(planner)
        self._seen: dict[Any, Any] = {}  # for each recording, its plan and its derivatives

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(mode.scope, Recorder) or not mode.grad_enabled:
            # It is part of a larger plan, or nothing is saved.
            return self._fn(*args, **kwargs)
        recorder = Recorder(self._in_place)
        try:
            result, execution = self._record(recorder, args, kwargs)
            execution.forward(recorder)
        except BaseException:
            recorder.undo()
            raise
        return result

    def prepare(self, /, *args: Any, **kwargs: Any) -> Plan:
        """The plan for these arguments. No kernel runs, and nothing changes."""
        recorder = Recorder(self._in_place)
        try:
            self._record(recorder, args, kwargs)
        finally:
            recorder.undo()
        return self.plan

    def _record(self, recorder: Recorder, args: Any, kwargs: Any) -> tuple[Any, Execution]:
        with recorder.recording():
            result = refuse_pytorch(self._fn(*args, **kwargs), "sublinear")
        outputs, nodes = recorder.outputs(), recorder.nodes()

        def rehearse_and_plan() -> Any:
            steps, derivatives = recorder.steps(), rehearse(recorder, nodes)
            graph = Graph((*steps, *(d.step for d in derivatives)), len(steps), outputs)
            return self._planner(graph), derivatives

        key = outputs, fingerprint(recorder, nodes)
        self._plan, derivatives = remember(self._seen, 64, key, rehearse_and_plan)
        for derivative in derivatives:
            nodes[derivative.node].in_place = derivative.in_place
        return result, Execution(self.plan, recorder, [nodes[d.node].saved for d in derivatives])
