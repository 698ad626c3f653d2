"""Charts in one call each, so that a lesson's cells hold the idea and not the plotting."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator, PercentFormatter

from minigrad.backends.sizes import format_size
from minigrad.planners.plan import Plan
from minigrad.planners.schedule import measure
from minigrad.viz.style import (
    BLUE,
    DASHES,
    GREY,
    MARKERS,
    PALETTE,
    SERIES,
    SKY,
    add_key,
    fill,
    styled,
    subplots,
    tint,
    unit_for,
)


@styled()
def lines(
    series: Mapping[str, Any],
    x: Any = None,
    *,
    targets: Mapping[str, Any] | None = None,
    guides: Mapping[str, Any] | None = None,
    log: str = "",
    percent: bool = False,
    ax: Axes | None = None,
    **settings: Any,
) -> Any:
    """Draw a line for each named series, and return the figure.

    Args:
        series: each is a sequence of values, or a dict from x to value.
        x: for the sequences; by default 0, 1, 2 and so on.
        targets: broad pale bands, which still show when a series lies exactly on them.
        guides: thin grey lines to compare with: a formula's values, or one level.
        log: the axes that are logarithmic: "x", "y" or "xy".
        percent: label the values, which are shares, from 0% to 100%.
        ax: draw on these axes, from `subplots`, rather than in a new figure.
        settings: for `Axes.set`, such as `xlabel`, `ylabel`, `title` and `ylim`.

    >>> from minigrad import viz
    >>> viz.lines({"n²": [1, 4, 9]}, x=[1, 2, 3], xlabel="n")
    <Figure>
    """
    axes = ax or subplots()[1]
    drawn: set[float] = set()
    for i, (name, values) in enumerate(series.items()):
        xs, ys = _points(name, values, x)
        drawn.update(xs.tolist())
        look = i % len(SERIES)
        marker = MARKERS[look] if len(xs) <= 20 else None
        axes.plot(xs, ys, label=name, color=SERIES[look], linestyle=DASHES[look], marker=marker)
    for name, values in (targets or {}).items():
        band: Any = {"color": tint(GREY, 0.35), "linewidth": 7, "linestyle": "-", "zorder": 1.7}
        axes.plot(*_points(name, values, x), label=name, solid_capstyle="round", **band)
    for i, (name, values) in enumerate((guides or {}).items()):
        thin: Any = {"color": GREY, "linewidth": 1, "linestyle": DASHES[i % 4], "zorder": 1.8}
        if np.isscalar(values):
            axes.axhline(values, label=name, **thin)  # type: ignore[arg-type]
        else:
            axes.plot(*_points(name, values, x), label=name, **thin)

    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        if name in log:
            axes.set(**{f"{name}scale": "log"})
            axis.set_minor_locator(NullLocator())
    if "x" in log and len(drawn) <= 10:
        axes.set_xticks(sorted(drawn), [f"{value:,g}" for value in sorted(drawn)])
    elif "x" not in log and all(value % 1 == 0 for value in drawn):
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if "y" in log and axes.get_ylim()[0] > 1e-3 and axes.get_ylim()[1] < 1e6:
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    if percent:
        axes.set_ylim(0, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(**settings)
    axes.grid(axis="y")
    if len(axes.get_lines()) > 1:
        _legend(axes)
    return axes.figure


def _points(name: str, values: Any, x: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(values, Mapping):
        x, values = list(values), list(values.values())
    ys = np.array([float(value) for value in values])
    xs = np.arange(len(ys)) if x is None else np.asarray(x)
    if len(xs) != len(ys):
        raise ValueError(f"{name!r} has {len(ys)} values, but x has {len(xs)}. Give one for each.")
    return xs, ys


def _legend(axes: Axes) -> None:
    """Beside a lone chart, where it hides nothing; under a row of charts that all share it."""
    figure: Any = axes.figure
    handles, names = axes.get_legend_handles_labels()
    if len(figure.axes) == 1:
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), handlelength=2.6)
    elif not figure.legends:
        figure.legend(handles, names, loc="outside lower center", ncols=4, handlelength=2.6)
    elif names != [text.get_text() for text in figure.legends[0].get_texts()][: len(names)]:
        axes.legend(fontsize=9, handlelength=2.6)


@styled()
def shares(rows: Mapping[str, Mapping[str, float]]) -> Any:
    """Draw a bar for each row, split by kind of memory as a share of the row's bytes.

    >>> from minigrad import viz
    >>> viz.shares({"a small network": {"parameter": 2**20, "activation": 2**22}})
    <Figure>
    """
    if unknown := {kind for row in rows.values() for kind in row} - set(PALETTE):
        raise ValueError(f"Unknown kinds {sorted(unknown)}. The kinds are {', '.join(PALETTE)}.")
    figure, axes = subplots(size=(7.5, 0.9 + 0.45 * len(rows)))
    totals = np.array([sum(row.values()) for row in rows.values()])
    left = np.zeros(len(rows))
    for kind in PALETTE:
        parts = np.array([row.get(kind, 0) for row in rows.values()]) / np.maximum(totals, 1)
        if parts.any():
            bars = axes.barh(list(rows), parts, 0.7, left, label=kind, **fill(kind))
            dark = kind in ("parameter", "gradient", "checkpoint", "backward")
            texts = [f"{part:.0%}" if part > 0.055 else "" for part in parts]
            axes.bar_label(bars, texts, label_type="center", color="white" if dark else "black")
            left += parts
    for i, total in enumerate(totals):
        axes.text(1.015, i, format_size(total), va="center")
    axes.set(xlim=(0, 1), xticks=[], ylim=(len(rows) - 0.5, -0.5), frame_on=False)
    axes.tick_params(left=False)
    add_key(figure, axes.get_legend_handles_labels()[1], fontsize=10)
    return figure


@styled()
def images(pictures: Any, titles: Sequence[Any] = ()) -> Any:
    """Draw grey pictures in rows of twelve, high values dark, and return the figure.

    >>> from minigrad import viz
    >>> viz.images(np.eye(8)[None], ["a diagonal"])
    <Figure>
    """
    if not len(pictures):
        raise ValueError("There are no pictures to draw. Give one or more arrays of pixels.")
    rows, columns = -(-len(pictures) // 12), min(12, len(pictures))
    figure, grid = subplots(rows, columns, (0.6 * columns, 0.9 * rows), squeeze=False)
    for i, axes in enumerate(grid.flat):
        axes.set(xticks=[], yticks=[], frame_on=False)
        if i < len(pictures):
            axes.imshow(np.squeeze(pictures[i]), cmap="gray_r")
            axes.set_title(str(titles[i]) if i < len(titles) else "")
    return figure


# Plans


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
