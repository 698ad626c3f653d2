"""Diagrams for lesson 13: its model, and what each of its three tools shrinks."""

from __future__ import annotations

from minigrad.viz.diagrams.drawing import EMPTY, Canvas
from minigrad.viz.style import FAINT, GREY, Figure


def language_model() -> Figure:
    """A GPT, from the ids of the tokens to the logits of each next token."""
    canvas = Canvas(7.6, 1.65)
    canvas.box(2.35, 0.5, 2.75, 0.85, paint=FAINT)
    canvas.bracket(2.35, 5.1, 0.42, "a block, repeated")
    parts = [
        (0.15, 0.5, "ids", "input"),
        (0.95, 1.05, "table: a vector\nfor each id", "parameter"),
        (2.5, 1.05, "attention", "parameter"),
        (3.9, 1.05, "two linear\nlayers", "parameter"),
        (5.45, 1.05, "the same\ntable", "parameter"),
        (6.8, 0.65, "logits", "activation"),
    ]
    for x, width, words, paint in parts:
        canvas.box(x, 0.65, width, 0.55, words, paint, size=9)
    for (x, width, *_), (following, *_) in zip(parts, parts[1:]):
        canvas.arrow((x + width, 0.925), (following, 0.925))
    return canvas.figure


def three_tools() -> Figure:
    """Micro-batches, half precision and a plan each shrink a different side of the activations."""
    canvas = Canvas(7.6, 2.45)
    panels = [  # a title; the rows, the share of the bytes and the layers that stay; a caption
        ("plain", 4, 1, range(6), "a row for each sample,\na column for each activation"),
        ("micro-batches", 2, 1, range(6), "fewer rows"),
        ("half precision", 4, 0.5, range(6), "fewer bytes\nfor each number"),
        ("a plan", 4, 1, (0, 2, 4), "fewer activations\nalive at once"),
    ]
    for panel, (title, rows, share, layers, caption) in enumerate(panels):
        left = 0.25 + 1.88 * panel
        canvas.text(left + 0.73, 0.22, title, weight="bold")
        for row in range(4):
            for layer in range(6):
                x, y = left + 0.25 * layer, 0.45 + 0.28 * row
                kept = row < rows and layer in layers
                if not kept or share < 1:
                    canvas.box(x, y, 0.21, 0.24, paint=EMPTY)
                if kept:
                    canvas.box(x, y, 0.21 * share, 0.24)
        canvas.text(left + 0.73, 1.65, caption, va="top", size=9, color=GREY)
    canvas.legend({"in memory at the peak": "activation", "saved": EMPTY})
    return canvas.figure
