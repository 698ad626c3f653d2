"""Figures of plans: a schedule, memory against recomputation, and a genetic search converging."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from minigrad.backends.sizes import format_size
from minigrad.planners.plan import Plan
from minigrad.planners.schedule import measure
from minigrad.viz.charts import lines
from minigrad.viz.style import BLUE, GREY, PALETTE, SKY, styled, subplots, tint, unit_for


@styled()
def plot_plan(plan: Plan) -> Any:
    """Above, the bytes alive at each step. Below, which op runs, and how long its value is kept."""
    graph = plan.graph
    profile = measure(graph, plan.schedule)
    figure, (above, below) = subplots(2, 1, (7.5, 4.8), sharex=True, height_ratios=(1, 2))
    positions = np.arange(len(plan.schedule))

    name, unit = unit_for(plan.rise)
    edges = np.arange(len(positions) + 1) - 0.5
    above.stairs(profile.memory / unit, edges, fill=True, color=SKY)
    above.axhline(plan.rise / unit, color=GREY, linewidth=1, linestyle="--")
    above.set(ylabel=f"rise ({name})", ylim=(0, 1.1 * max(plan.rise, 1) / unit))
    above.set_title(
        f"{plan.strategy}: {format_size(plan.rise)} instead of {format_size(plan.plain_rise)}, "
        f"for {plan.recompute:.2f} extra forward passes"
    )

    is_op = profile.schedule < graph.forward
    rows = np.array([i if i < graph.forward else graph.steps[i].origin for i in plan.schedule])
    # A line is as thick as the square root of its value's bytes, so that small ones still show.
    sizes = np.sqrt([graph.steps[i].nbytes for i in profile.schedule[is_op]])
    thickest = np.clip(160 / max(graph.forward, 1), 1.5, 5)
    widths = thickest * np.maximum(sizes / sizes.max(initial=1), 0.1)
    spans = rows[is_op], positions[is_op], profile.last_use[is_op]
    below.hlines(*spans, color=tint(SKY, 0.8), linewidth=widths, zorder=1)
    below.plot([], [], "-", color=tint(SKY, 0.8), linewidth=3, label="value kept")
    size = float(np.clip(400 / max(len(positions), 1), 1.8, 6))
    for label, chosen, colour, marker in (
        ("forward", is_op & ~profile.is_replay, BLUE, "o"),
        ("replay", profile.is_replay, PALETTE["recomputed"], "s"),
        ("derivative", ~is_op & (rows >= 0), PALETTE["backward"], "v"),
    ):
        look = {"color": colour, "marker": marker, "markersize": size, "markeredgewidth": 0}
        below.plot(positions[chosen], rows[chosen], linestyle="none", label=label, **look)
    below.set(xlabel="position in the schedule", ylabel="op")
    below.locator_params(integer=True, steps=[1, 2, 5, 10])
    figure.legend(loc="outside lower center", ncols=4, markerscale=7 / size)
    return figure


def trade_off(plans: Mapping[str, Plan | Iterable[Plan]], **settings: Any) -> Any:
    """Draw memory against recomputation: a point for each plan, and a line for each name.

    `settings` go to `viz.lines`.
    """
    groups = {name: [p] if isinstance(p, Plan) else list(p) for name, p in plans.items()}
    if not groups or not all(groups.values()):
        raise ValueError('Give one plan or more for each name, as in {"auto": [plan, ...]}.')
    name, unit = unit_for(max(plan.rise for group in groups.values() for plan in group))
    series = {
        label: {
            p.recompute: p.rise / unit for p in sorted(ps, key=lambda p: (p.recompute, -p.rise))
        }
        for label, ps in groups.items()
    }
    defaults = {"xlabel": "recomputation (extra forward passes)", "ylabel": f"rise ({name})"}
    floor = {} if "y" in settings.get("log", "") else {"ylim": (0, None)}
    return lines(series, **defaults | floor | settings)


def convergence(plans: Plan | Mapping[str, Plan], **settings: Any) -> Any:
    """Draw each generation's best rise, for one genetic search or for several by name.

    A search under a budget lowers recomputation instead: give its `history` to `trade_off`.
    """
    named = {"genetic": plans} if isinstance(plans, Plan) else plans
    if not named or not all(plan.history for plan in named.values()):
        raise ValueError('Only a plan made with strategy="genetic" has a history to draw.')
    name, unit = unit_for(max(plan.history[0].rise for plan in named.values()))
    series = {label: [p.rise / unit for p in plan.history] for label, plan in named.items()}
    defaults = {"xlabel": "generation (0 is the grid search)", "ylabel": f"best rise ({name})"}
    return lines(series, **defaults | settings)
