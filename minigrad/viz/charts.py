"""Everyday charts in one call each, so that a lesson's cells hold the idea and not the plotting."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator, PercentFormatter

from minigrad.backends.sizes import format_size
from minigrad.viz.style import (
    DASHES,
    GREY,
    MARKERS,
    PALETTE,
    SERIES,
    add_key,
    fill,
    styled,
    subplots,
    tint,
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
