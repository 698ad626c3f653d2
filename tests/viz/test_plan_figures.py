"""The figures draw the plan's own numbers."""

import pytest
from graphs import chain

from minigrad.planners import Graph
from minigrad.planners.plan import make_plan
from minigrad.viz import convergence, trade_off

GRAPH = chain([2**20 * (8 - i // 4) for i in range(24)])


def test_a_schedule_shows_every_run_and_the_peak():
    plan = make_plan(GRAPH, "log")
    above, below = plan.plot().axes
    counts = {line.get_label(): len(line.get_xdata()) for line in below.get_lines()[1:]}
    assert counts == {"forward": 24, "replay": len(plan.schedule) - 48, "derivative": 24}
    assert above.patches[0].get_data().values.max() * 2**20 == plan.rise


def test_an_empty_plan_draws(tmp_path):
    make_plan(Graph((), 0)).plot().savefig(tmp_path / "plan.png")
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")


def test_trade_off_orders_plans_by_recomputation():
    plans = [make_plan(GRAPH, "grid", max_recompute=cap) for cap in (1, 0, 0.3)]
    line, point = trade_off({"grid": plans, "log": make_plan(GRAPH, "log")}).axes[0].get_lines()
    assert line.get_xydata().tolist() == sorted([p.recompute, p.rise / 2**20] for p in plans)
    assert len(point.get_xdata()) == 1
    with pytest.raises(ValueError, match="one plan or more"):
        trade_off({"grid": []})


def test_convergence_needs_a_history():
    plan = make_plan(GRAPH, "genetic")
    (line,) = convergence(plan).axes[0].get_lines()
    assert list(line.get_ydata() * 2**20) == [earlier.rise for earlier in plan.history]
    with pytest.raises(ValueError, match="genetic"):
        convergence(make_plan(GRAPH, "grid"))
