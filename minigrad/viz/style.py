"""The one palette and the one figure style. Nothing here changes matplotlib's settings for good.

The hues are from Okabe and Ito's set for colour-blind readers. Colours that touch also differ in
lightness or hatching, and lines in dashes and markers, so that a figure survives greyscale.
"""

import io
from collections.abc import Collection
from typing import Any

import matplotlib
import matplotlib.figure
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex, to_rgb
from matplotlib.patches import Patch
from matplotlib.rcsetup import cycler

INK, GREY, FAINT = "#1F2328", "#6E7781", "#E3E6EA"
BLUE, RED, GREEN, ORANGE, PURPLE = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#9A3671"
SKY, NAVY = "#6DBFEC", "#0B2F6B"

# What memory holds, from the bottom of a tape's stack to the top. "checkpoint" and "recomputed"
# are activations too, and "backward" is the gradients of activations.
PALETTE = {
    "parameter": "#4A4F55",
    "optimizer": "#92989F",
    "input": "#D5D9DE",
    "gradient": GREEN,
    "checkpoint": NAVY,
    "activation": SKY,
    "recomputed": ORANGE,
    "backward": PURPLE,
    "scratch": "#F1EBD8",
}
EMPTY = "empty"  # a dashed outline: something that was freed, or is not made yet
LEGEND = {"gradient": ".grad", "backward": "activation's gradient"}
HATCHES = {"recomputed": ("////", "white"), "scratch": ("....", "#A79E80")}
PHASES = {
    "forward": "#D3EBF9",
    "recompute": "#FBE0A0",
    "swap": "#A5ACB4",
    "backward": "#D9AEC8",
    "step": "#BFE6DA",
}

# The viewer follows a dark page. The hues stay, and each colour keeps clear of the background.
DARK_PALETTE = PALETTE | {
    "parameter": "#565E68",
    "optimizer": "#828A94",
    "input": "#B3BAC3",
    "checkpoint": "#3566C9",
    "backward": "#C2569A",
    "scratch": "#DDD4B6",
}
DARK_PHASES = {
    "forward": "#1F4560",
    "recompute": "#664A0E",
    "swap": "#474E57",
    "backward": "#5E2C4B",
    "step": "#17503F",
}

SERIES = (BLUE, RED, GREEN, PURPLE, ORANGE, GREY)  # for lines: the right way first, then the wrong
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)), (0, (8, 2)), (0, (2, 2)))
MARKERS = ("o", "s", "^", "D", "v", "P")

# Text keeps matplotlib's default size, so that what a caller adds to a figure later matches.
_SETTINGS: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.prop_cycle": cycler(color=SERIES, linestyle=DASHES),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 11,
    "grid.color": FAINT,
    "hatch.linewidth": 0.7,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "lines.markersize": 5,
    "text.color": INK,
    "xtick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.color": GREY,
    "ytick.labelcolor": INK,
}


def styled() -> Any:
    """The course's style, for one `with` block or, as `@styled()`, for one function."""
    return matplotlib.rc_context(_SETTINGS)


class Figure(matplotlib.figure.Figure):
    """A figure that pyplot does not know of, so it opens no window and needs no closing.

    A notebook shows it once, as a cell's last value or through `display`. A script calls `savefig`.
    """

    def __init__(self, size: tuple[float, float] = (7, 3), layout: Any = "constrained") -> None:
        super().__init__(figsize=size, dpi=120, facecolor="white", layout=layout)
        FigureCanvasAgg(self)

    def draw(self, renderer: Any) -> None:
        """Called by matplotlib to render the figure, which it does in the course's style."""
        with styled():  # ticks and hatches read the settings as late as this
            super().draw(renderer)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """Shown at 96 pixels an inch, where its text matches the page's, but drawn finer."""
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=144, metadata={"Software": None})
        return image.getvalue(), {"width": round(96 * self.get_figwidth())}

    def __repr__(self) -> str:
        return "<Figure>"


@styled()
def subplots(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (7, 3), **options: Any
) -> tuple[Figure, Any]:
    """Like `plt.subplots`, in the course's style. End the cell with the figure to show it.

    >>> from minigrad import viz
    >>> figure, (left, right) = viz.subplots(1, 2, sharey=True)
    """
    figure = Figure(size)
    return figure, figure.subplots(rows, columns, **options)


def fill(paint: str) -> dict[str, Any]:
    """The keywords that paint a shape: as one of `PALETTE`'s kinds, as `EMPTY`, or in a colour."""
    if paint == EMPTY:
        return {"facecolor": "white", "edgecolor": GREY, "linewidth": 0.7, "linestyle": (0, (3, 2))}
    face, (hatch, edge) = PALETTE.get(paint, paint), HATCHES.get(paint, (None, "none"))
    return {"facecolor": face, "hatch": hatch, "edgecolor": edge, "linewidth": 0}


def add_key(figure: Figure, kinds: Collection[str], **look: Any) -> None:
    """Name the colours of these kinds of memory, in a row under the figure."""
    handles = [Patch(label=LEGEND.get(k, k), **fill(k)) for k in PALETTE if k in kinds]
    usual = {"fontsize": 9, "handlelength": 1.2, "handletextpad": 0.4, "columnspacing": 1.0}
    figure.legend(handles=handles, loc="outside lower center", ncols=len(PALETTE), **usual | look)


def tint(colour: str, strength: float) -> str:
    """A colour mixed with white: 1 is the colour itself."""
    red, green, blue = (1 - strength * (1 - part) for part in to_rgb(colour))
    return to_hex((red, green, blue))


def unit_for(nbytes: float) -> tuple[str, int]:
    """The name and the size of the unit in which to label an axis that reaches `nbytes`."""
    power = sum(nbytes >= 2 * 1024**n for n in (1, 2, 3, 4))
    return ("B", "KiB", "MiB", "GiB", "TiB")[power], 1024**power
