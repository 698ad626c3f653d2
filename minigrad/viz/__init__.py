"""Every figure of the course, in one palette.

`view` returns the interactive viewer, and each other function a matplotlib figure. A notebook shows
either as a cell's last value, and a script saves a figure with `figure.savefig("name.png")`. In a
notebook, importing this package also frees the tensors of any cell that fails or is interrupted, so
that later figures do not count them, and warns when a tape counts tensors that other cells left.
"""

from minigrad.viz import diagrams
from minigrad.viz.charts import convergence, images, lines, shares, trade_off
from minigrad.viz.graphs import graph
from minigrad.viz.notebook import watch_the_cells
from minigrad.viz.style import PALETTE, subplots
from minigrad.viz.tapes import arenas, compare
from minigrad.viz.viewer import Viewer, view

__all__ = [
    "PALETTE",
    "Viewer",
    "arenas",
    "compare",
    "convergence",
    "diagrams",
    "graph",
    "images",
    "lines",
    "shares",
    "subplots",
    "trade_off",
    "view",
]

watch_the_cells()
