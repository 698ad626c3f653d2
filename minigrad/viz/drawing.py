"""Boxes, arrows and labels, placed in inches from the top left corner, for every diagram.

A diagram up to 8 inches wide is shown at its own size, so its text matches the page's.
"""

from collections.abc import Callable, Mapping
from typing import Any

from matplotlib.colors import to_rgb
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Patch

from minigrad.viz.style import EMPTY, GREY, INK, Figure, fill, styled

Point = tuple[float, float]


class Canvas:
    """A blank figure to draw on. `x` grows to the right and `y` downwards, both in inches.

    Wherever a method takes a `paint`, give a kind of memory from `PALETTE`, `EMPTY` or a colour.

    >>> canvas = Canvas(3, 1)
    >>> canvas.box(0.2, 0.3, 1, 0.4, "input", paint="input")
    >>> canvas.arrow((1.2, 0.5), (1.8, 0.5), "tanh")
    >>> canvas.figure
    <Figure>
    """

    def __init__(self, width: float, height: float) -> None:
        self.figure = Figure((width, height), layout=None)
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        self.axes.set_axis_off()

    def text(self, x: float, y: float, words: str, **look: Any) -> None:
        """Write `words` centred on a point. `look` is for matplotlib, such as `ha="left"`."""
        usual: Any = {"ha": "center", "va": "center", "size": 9.5, "color": INK}
        self.axes.text(x, y, words, parse_math=False, **(usual | look))

    @styled()
    def box(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        words: str = "",
        paint: str = "activation",
        *,
        edge: str | None = None,
        rounding: float = 0.03,
        **look: Any,
    ) -> None:
        """Draw a box whose top left corner is (x, y). `look` is for the words inside it."""
        colours = fill(paint)
        if edge is not None:
            colours |= {"edgecolor": edge, "linewidth": 1.1}
        corners = f"round,pad=0,rounding_size={min(rounding, width / 2, height / 2)}"
        self.axes.add_patch(FancyBboxPatch((x, y), width, height, boxstyle=corners, **colours))
        if words:
            ink = "white" if _is_dark(colours["facecolor"]) else INK
            self.text(x + width / 2, y + height / 2, words, **({"color": ink} | look))

    def arrow(
        self,
        start: Point,
        end: Point,
        words: str = "",
        *,
        colour: str = GREY,
        bend: float = 0,
        heads: str = "-|>",
        dashed: bool = False,
        shift: Point = (0, -0.13),
    ) -> None:
        """Draw an arrow, with `words` at `shift` from its middle.

        A positive `bend`, such as 0.3, bows a rightward arrow downwards. `heads` is a matplotlib
        arrow style: "-" is a plain line, and "<|-|>" has a head at each end.
        """
        look: Any = {"color": colour, "linewidth": 1.2, "linestyle": "--" if dashed else "-"}
        look |= {"arrowstyle": heads, "mutation_scale": 11, "shrinkA": 0, "shrinkB": 0}
        self.axes.add_patch(FancyArrowPatch(start, end, connectionstyle=f"arc3,rad={bend}", **look))
        if words:
            (x0, y0), (x1, y1) = start, end
            x = (x0 + x1) / 2 - bend * (y1 - y0) / 2 + shift[0]
            y = (y0 + y1) / 2 + bend * (x1 - x0) / 2 + shift[1]
            self.text(x, y, words, color=INK if colour == GREY else colour, size=9)

    def chain(self, x: float, y: float, paints: Mapping[int, str], length: int) -> None:
        """The inputs of `length` layers, 0.3 inches apart. Those not in `paints` are `EMPTY`."""
        for layer in range(length):
            self.box(x + 0.3 * layer, y, 0.24, 0.26, paint=paints.get(layer, EMPTY))

    def bracket(self, left: float, right: float, y: float, words: str, below: bool = False) -> None:
        """Gather what lies from `left` to `right` under one label, above it or `below` it."""
        out = 1 if below else -1
        ys = [y, y + 0.06 * out, y + 0.06 * out, y]
        self.axes.plot([left, left, right, right], ys, color=GREY, linewidth=1, linestyle="-")
        self.text(
            (left + right) / 2, y + 0.11 * out, words, va="top" if below else "bottom", size=9
        )

    @styled()
    def legend(self, paints: Mapping[str, str]) -> None:
        """Add a key, from names to paints, along the bottom edge. Leave it 0.35 inches."""
        handles = [Patch(label=name, **fill(paint)) for name, paint in paints.items()]
        self.figure.legend(
            handles=handles, loc="lower center", ncols=len(handles), fontsize=9, handlelength=1.2
        )


def diagram(width: float, height: float) -> Callable[..., Callable[[], Figure]]:
    """Turn a function that draws on a canvas into one that returns the figure, of this size."""

    def decorate(draw: Callable[[Canvas], None]) -> Callable[[], Figure]:
        def figure() -> Figure:
            draw(canvas := Canvas(width, height))
            return canvas.figure

        for name in ("__module__", "__name__", "__qualname__", "__doc__"):  # but not its signature
            setattr(figure, name, getattr(draw, name))
        return figure

    return decorate


def _is_dark(colour: str) -> bool:
    red, green, blue = to_rgb(colour)
    return 0.3 * red + 0.6 * green + 0.1 * blue < 0.5
