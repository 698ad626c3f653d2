"""The arena figure: time across, addresses up, and a rectangle for each buffer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from matplotlib.collections import PolyCollection

from minigrad.backends.sizes import format_size
from minigrad.viz.layout import layer_of, rectangle
from minigrad.viz.style import INK, PALETTE, Figure, add_key, fill, styled, subplots, unit_for


@styled()
def arenas(packings: Mapping[str, Any]) -> Figure:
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
    unit, scale = unit_for(max(sizes))
    figure, grid = subplots(1, len(pairs), (8, 3.8), sharey=True, squeeze=False)
    for axes, title, buffers, size in zip(grid[0], packings, placed, sizes):
        for layer in PALETTE:
            boxes = [
                rectangle(life.born, life.freed, at / scale, (at + life.bytes) / scale)
                for life, at in buffers
                if layer_of(life) == layer
            ]
            axes.add_collection(PolyCollection(boxes, label=layer, **fill(layer)))
            # Outlines part the neighbours, but would wipe out a buffer that is a pixel or two tall.
            tall = [box for box in boxes if box[2][1] - box[0][1] > max(sizes) / scale / 100]
            axes.add_collection(PolyCollection(tall, facecolor="none", edgecolor="white", lw=0.4))
        axes.axhline(size / scale, color=INK, linewidth=0.8, linestyle="--")
        axes.set_title(f"{title}: {format_size(size)}".removeprefix(": "), parse_math=False)
        end = max((life.freed for life, _ in buffers), default=1)
        axes.set(xlim=(0, end), ylim=(0, 1.05 * max(1, *sizes) / scale), xlabel="time, in kernels")
    grid[0, 0].set_ylabel(f"offset in the arena ({unit})")
    add_key(figure, {layer_of(life) for buffers in placed for life, _ in buffers})
    return figure
