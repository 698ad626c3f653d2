"""The figures of a memory tape, and of the arena that its buffers are packed in.

A tape has its live bytes above, its phases between, and each activation's life below.
"""

import re
from bisect import bisect_right
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from minigrad.backends.sizes import format_size, parse_size
from minigrad.memory.tape import Tape
from minigrad.viz import layout, style

MAX_PANELS = 6
COLUMNS = 1200  # more steps than a panel has pixels
INITIALS = {phase: phase[0].upper() for phase in style.PHASES} | {"swap": "W"}
LETTER = 0.075  # the width of a letter of the small labels, in inches
LABEL_BACKGROUND = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1}


class Panel:
    """The positions and sizes needed to draw one tape."""

    def __init__(self, tape: Tape, work: float, limit: int | None, rise: bool) -> None:
        lives = [life for life in tape.lifetimes if life.born or not rise]
        self.tape, self.times = tape, layout.clock(tape, work)
        self.layers = layout.stack(lives, len(tape.kernels))
        self.total = sum(self.layers.values(), np.zeros(len(tape.kernels)))
        self.bars = layout.bars(tape, lives)
        self.peak = tape.rise if rise else tape.peak
        tick = int(tape.live_bytes().argmax())
        self.peak_time = (self.times[tick] + self.times[tick + 1]) / 2
        self.floor = 0.0
        if rise:  # older buffers that the tape frees make room, so the stack starts below zero
            self.floor = tape.live_bytes() - tape.start - self.total
        self.limit = limit
        if limit is None and tape.limit is not None:
            self.limit = tape.limit - (tape.start if rise else 0)

    def verdict(self) -> str:
        """The line under a panel's title: whether it fits its limit, and what is recomputed."""
        words = []
        if self.limit is not None:
            words.append("fits" if self.peak <= self.limit else "over the limit")
        if self.tape.recompute:
            words.append(f"{self.tape.recompute:.0%} recomputed")
        return ", ".join(words)


@style.styled()
def compare(
    tapes: Mapping[str, Tape], limit: int | str | None = None, rise: bool = False
) -> style.Figure:
    """Draw memory tapes side by side, on shared axes, and return the figure.

    The first tape is the yardstick: its peak is marked on the lower ones, and its forward pass is
    the unit of work. `limit` draws a size to stay under, in place of the tapes' own `memory_limit`.
    `rise` leaves out what was alive before each tape began.

    >>> from minigrad import viz
    >>> w = mg.ones(256, 256, requires_grad=True)
    >>> with mg.MemoryTape() as tape:
    ...     w.exp().tanh().sum().backward()
    >>> viz.compare({"two ops": tape}, limit="2 MiB")
    <Figure>
    """
    check_tapes(tapes, "compare")
    work = layout.forward_pass(next(iter(tapes.values())))
    size = None if limit is None else parse_size(limit)
    panels = [Panel(tape, work, size, rise) for tape in tapes.values()]
    width = max(8.0, 2.7 * len(panels) + 1)
    spacing = ConstrainedLayoutEngine(h_pad=0.02, hspace=0, wspace=0.03, rect=(0, 0, 0.995, 0.985))
    figure = style.Figure((width, 4.7), spacing)
    axes = figure.subplots(
        3, len(panels), sharex=True, sharey="row", squeeze=False, height_ratios=[11, 1, 7]
    )

    highest = max(1, *(panel.peak for panel in panels))
    # A limit far above every peak would flatten the picture. The titles still say "fits".
    limits = [p.limit for p in panels if p.limit is not None and p.limit <= 3 * highest]
    top = max([highest, *limits])
    unit, scale = style.unit_for(top)
    end = 1.02 * max(panel.times[-1] for panel in panels) or 1
    inches = (width - 0.9) / len(panels) / end  # for each unit of work
    tallest = max([1, *(bar.bottom + bar.life.bytes for p in panels for bar in p.bars)])
    axes[0, 0].set(xlim=(0, end), ylim=(0, 1.16 * top / scale))
    axes[0, 0].set_ylabel(f"{'rise in' if rise else 'live'} memory ({unit})")
    axes[0, 0].yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes[2, 0].set(ylim=(-0.02 * tallest, 1.03 * tallest), yticks=[])
    axes[2, 0].set_ylabel("each activation,\nmade → freed")
    axes[2, 0].xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))

    initials: set[str] = set()
    verdicts = any(panel.verdict() for panel in panels)
    for title, panel, (above, ribbon, below) in zip(tapes, panels, axes.T):
        above.set_title(str(title), fontweight="bold", pad=17 if verdicts else 6, parse_math=False)
        colour = style.RED if panel.verdict().startswith("over") else style.GREY
        _note(above, panel.verdict(), (0.5, 1), "axes fraction", ha="center", color=colour, size=10)
        _draw_stack(above, panel, scale)
        _draw_peak(above, panel, panels[0], scale, end, inches)
        if panel.limit in limits:
            text = "limit " + re.sub(r"\.0+ ", " ", format_size(panel.limit))
            crowded = abs(panel.limit - panel.peak) < 0.15 * top and panel.peak_time > 0.45 * end
            _draw_level(
                above, panel.limit / scale, text, style.RED, "--", "left" if crowded else "right"
            )
        if panel is not panels[0] and _has_room_for_line(panels[0].peak, panel, top):
            _draw_level(
                above, panels[0].peak / scale, f"peak of “{next(iter(tapes))}”", style.GREY, ":"
            )
        initials |= _draw_phases(ribbon, panel, inches)
        _draw_lifetimes(below, panel, tallest, inches)

    key = ",  ".join(f"{INITIALS[phase]} {phase}" for phase in style.PHASES if phase in initials)
    label = "work, in forward passes" + (f"      ({key})" if key else "")
    present = {layer for panel in panels for layer in panel.layers}
    points = 9 if len(present) < width - 0.5 else 8
    style.add_key(figure, present, title=label, fontsize=points, borderpad=0.1, labelspacing=0.8)
    figure.align_ylabels(axes[:, 0])
    return figure


def check_tapes(tapes: Any, function: str) -> None:
    """Raise unless this is what `compare` and `view` take."""
    example = f'as in `viz.{function}({{"plain": tape}})`'
    if not isinstance(tapes, Mapping):
        raise TypeError(
            f"Give a dict from titles to tapes, {example}, not a {type(tapes).__name__}."
        )
    if not 1 <= len(tapes) <= MAX_PANELS:
        raise ValueError(f"Give 1 to {MAX_PANELS} tapes, {example}, not {len(tapes)}.")
    for title, tape in tapes.items():
        if not isinstance(tape, Tape):
            raise TypeError(
                f"{title!r} must be a tape, not {type(tape).__name__}. Record one with "
                "`with mg.MemoryTape() as tape:`."
            )


def _note(axes: Axes, text: str, at: Any, system: Any, **look: Any) -> None:
    """Text just above a point. It takes no part in the layout."""
    look = {"size": 9, "va": "bottom", "parse_math": False, "zorder": 5, **look}
    note = axes.annotate(text, at, (0, 3), xycoords=system, textcoords="offset points", **look)
    note.set_in_layout(False)


def _draw_stack(axes: Axes, panel: Panel, scale: int) -> None:
    starts, ticks = layout.tallest_ticks(panel.times, panel.total, COLUMNS)
    x, ticks = np.append(starts, panel.times[-1]), np.append(ticks, ticks[-1])
    low = np.broadcast_to(panel.floor, panel.total.shape)[ticks] / scale
    for layer, nbytes in panel.layers.items():
        high = low + nbytes[ticks] / scale
        axes.fill_between(
            x, low, high, step="post", label=layer, antialiased=False, **style.fill(layer)
        )
        low = high
    if len(x) < COLUMNS / 4:  # with more steps than that, an outline would hide the top layer
        axes.step(x, low, where="post", color=style.GREY, linewidth=0.4, linestyle="-")
    axes.tick_params(bottom=False)


def _draw_peak(
    axes: Axes, panel: Panel, first: Panel, scale: int, end: float, inches: float
) -> None:
    text = format_size(panel.peak)
    if panel is not first and first.peak:
        ratio = panel.peak / first.peak
        change = f"×{ratio:.1f}" if ratio >= 2 else f"{ratio - 1:+.0%}".replace("-", "−")
        text += f" ({change})" if abs(ratio - 1) >= 0.005 else ""
    x, y = panel.peak_time, panel.peak / scale
    axes.plot([x, x], [0, y], color=style.INK, linewidth=0.7, linestyle="-")
    axes.plot(x, y, marker="o", markersize=4, color=style.INK, zorder=6)
    half = 0.65 * LETTER * len(text) / inches + 0.01 * end
    at = (min(max(x, half), end - half), y + 0.015 * axes.get_ylim()[1])
    _note(axes, text, at, "data", ha="center", size=10, weight="bold", bbox=LABEL_BACKGROUND)


def _has_room_for_line(level: int, panel: Panel, top: int) -> bool:
    """Whether a line at `level` would be clear of the stack, and of the limit's label."""
    clear_of_limit = panel.limit is None or abs(level - panel.limit) > 0.1 * top
    return level - panel.peak > 0.1 * top and clear_of_limit


def _draw_level(
    axes: Axes, level: float, text: str, colour: str, dashes: str, side: str = "right"
) -> None:
    axes.axhline(level, color=colour, linestyle=dashes, linewidth=1.1)
    at = (1 if side == "right" else 0.01, level)
    _note(axes, text, at, axes.get_yaxis_transform(), ha=side, color=colour, zorder=4)


def _draw_phases(axes: Axes, panel: Panel, inches: float) -> set[str]:
    """Draw the ribbon. Returns the phases that had room for no more than an initial."""
    initials = set()
    spans: dict[str, list[tuple[float, float]]] = {phase: [] for phase in style.PHASES}
    for phase, start, stop in layout.runs(panel.tape):
        left, width = panel.times[start], panel.times[stop] - panel.times[start]
        if phase not in style.PHASES:
            continue
        spans[phase].append((left, width))
        room = width * inches / LETTER
        if room >= 1.5:
            text = phase if room >= len(phase) + 0.5 else INITIALS[phase]
            axes.text(left + width / 2, 0.47, text, ha="center", va="center", size=8.5)
            initials |= {phase} if text != phase else set()
    for phase, colour in style.PHASES.items():
        axes.broken_barh(spans[phase], (0, 1), facecolor=colour, linewidth=0)
    axes.set_ylim(0, 1)
    axes.set_axis_off()
    return initials


def _draw_lifetimes(axes: Axes, panel: Panel, tallest: int, inches: float) -> None:
    per_inch, edge = tallest / 1.2, axes.get_xlim()[1]
    births: dict[int, list[int]] = {}  # for each row, the ticks at which its bars begin, in order
    for life, bottom in sorted(panel.bars, key=lambda bar: bar.life.born):
        births.setdefault(bottom, []).append(life.born)
    mean = sum(bar.life.bytes for bar in panel.bars) / max(1, len(panel.bars))
    for layer in ("activation", "recomputed", "checkpoint"):
        bars = [bar for bar in panel.bars if layout.layer_of(bar.life) == layer]
        boxes = []
        for life, bottom in bars:
            left, right = panel.times[life.born], panel.times[life.freed]
            thickness = life.bytes / per_inch
            gap = min(0.2 * life.bytes, 0.02 * per_inch) if thickness > 0.03 else 0
            top = bottom + life.bytes - gap
            boxes.append(layout.rectangle(left, right, bottom, top))
            if thickness > 0.11:
                row = births[bottom]
                following = bisect_right(row, life.born)
                room_ends = panel.times[row[following]] if following < len(row) else edge
                _label_bar(
                    axes, life.op, layer, (left, right, room_ends), (bottom + top) / 2, inches
                )
        axes.add_collection(PolyCollection(boxes, label=layer, **style.fill(layer)), autolim=False)
        if len(panel.bars) > 200:  # a bar thinner than a pixel would fade away without an outline
            outline = {"facecolor": "none", "edgecolor": style.PALETTE[layer], "linewidth": 0.4}
            usual = [box for box, bar in zip(boxes, bars) if bar.life.bytes >= mean / 4]
            axes.add_collection(PolyCollection(usual, **outline), autolim=False)  # type: ignore[arg-type]
    axes.axvline(panel.peak_time, color=style.INK, linewidth=0.7, linestyle="-")
    axes.spines["left"].set_visible(False)


def _label_bar(
    axes: Axes, op: str, layer: str, span: tuple[float, float, float], y: float, inches: float
) -> None:
    """Write the op that made a buffer inside its bar, or else in the room after it, if it fits.

    `span` is where the bar begins, where it ends, and where that room ends.
    """
    left, right, room_ends = span
    needed = LETTER * (len(op) + 1) / inches
    inside = right - left > needed
    if inside or room_ends - right > needed:
        colour = "white" if inside and layer == "checkpoint" else style.INK
        x = (left if inside else right) + 0.04 / inches
        axes.text(x, y, op, size=8, va="center", color=colour, clip_on=True).set_in_layout(False)


# The same buffers at their addresses: time across, and a rectangle for each


@style.styled()
def arenas(packings: Mapping[str, Any]) -> style.Figure:
    """Draw packings side by side, and return the figure.

    Each is an `mg.Arena`, or a pair of lists: some lifetimes, and an offset for each.

    >>> from minigrad import viz
    >>> with mg.MemoryTape() as tape:
    ...     mg.ones(256, 256, requires_grad=True).exp().tanh().sum().backward()
    >>> viz.arenas({"two ops": mg.Arena(tape.lifetimes)})
    <Figure>
    """
    if not isinstance(packings, Mapping) or not packings:
        raise TypeError('Give a dict from titles to arenas, as in `viz.arenas({"plain": arena})`.')
    pairs = [p if isinstance(p, tuple) else (p.lifetimes, p.offsets) for p in packings.values()]
    placed = [list(zip(*pair, strict=True)) for pair in pairs]
    sizes = [max((at + life.bytes for life, at in buffers), default=0) for buffers in placed]
    unit, scale = style.unit_for(max(sizes))
    figure, grid = style.subplots(1, len(pairs), (8, 3.8), sharey=True, squeeze=False)
    for axes, title, buffers, size in zip(grid[0], packings, placed, sizes):
        for layer in style.PALETTE:
            boxes = [
                layout.rectangle(life.born, life.freed, at / scale, (at + life.bytes) / scale)
                for life, at in buffers
                if layout.layer_of(life) == layer
            ]
            axes.add_collection(PolyCollection(boxes, label=layer, **style.fill(layer)))
            # Outlines part the neighbours, but would wipe out a buffer that is a pixel or two tall.
            tall = [box for box in boxes if box[2][1] - box[0][1] > max(sizes) / scale / 100]
            axes.add_collection(PolyCollection(tall, facecolor="none", edgecolor="white", lw=0.4))
        axes.axhline(size / scale, color=style.INK, linewidth=0.8, linestyle="--")
        axes.set_title(f"{title}: {format_size(size)}".removeprefix(": "), parse_math=False)
        end = max((life.freed for life, _ in buffers), default=1)
        axes.set(xlim=(0, end), ylim=(0, 1.05 * max(1, *sizes) / scale), xlabel="time, in kernels")
    grid[0, 0].set_ylabel(f"offset in the arena ({unit})")
    style.add_key(figure, {layout.layer_of(life) for buffers in placed for life, _ in buffers})
    return figure
