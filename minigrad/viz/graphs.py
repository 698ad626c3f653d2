"""A drawing of the autograd graph, from its leaves on the left to its result on the right."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path

from minigrad.backends.ledger import allocation_of
from minigrad.backends.sizes import format_size
from minigrad.core.tensor import Tensor
from minigrad.errors import GraphError
from minigrad.viz.drawing import Canvas, Point
from minigrad.viz.style import BLUE, GREEN, GREY, SKY, Figure, styled, tint

MAX_NODES = 60
LETTER, LINE, GAP = 0.078, 0.18, 0.36  # in inches: a letter's width, a line's height, an arrow
LEAF = {"paint": tint(GREEN, 0.16), "edge": GREEN, "rounding": 0.16}
OP = {"paint": tint(SKY, 0.3), "edge": BLUE}


@styled()
def graph(
    result: Any,
    names: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] = (),
    *,
    parents: Callable[[Any], Iterable[Any]] | None = None,
    label: Callable[[Any], str] = str,
) -> Figure:
    """Draw the graph that made `result`, and return the figure. Call it before backward.

    Each box gives an op, the shape of its result, and the activations that it stores for
    backward. `names` labels tensors: a dict, or `model.named_parameters()`. A named tensor that
    needs no gradient, such as the data, is drawn and counted where an op stores it. To draw another
    engine's graph, give the functions `parents` and `label`, which take one of its nodes.

    >>> from minigrad import viz
    >>> w = mg.ones(3, requires_grad=True)
    >>> viz.graph((w * w).sum(), {"w": w})
    <Figure>
    """
    if parents is None:
        result, parents, label = _describe_tensor_graph(result, dict(names))
    nodes, inputs = _walk(result, parents)
    texts = [label(node).split("\n") for node in nodes]
    columns, routes = _arrange(inputs)

    height = LINE * max(map(len, texts)) + 0.14
    boxes = [LETTER * max(map(len, lines)) + 0.24 for lines in texts]
    spans: dict[int, tuple[float, float]] = {}  # where each node's column begins and ends
    x = 0.1
    for column in columns:
        width = max(boxes[node] for node in column if node < len(nodes))
        spans |= dict.fromkeys(column, (x, x + width))
        x += width + GAP
    room = {node: height + 0.16 if node < len(nodes) else 0.2 for node in spans}
    y = _heights(columns, routes, room)
    low, high = min(y[n] - room[n] / 2 for n in y), max(y[n] + room[n] / 2 for n in y)

    canvas = Canvas(x - GAP + 0.1, high - low)
    canvas.axes.set_ylim(high, low)
    for node, lines in enumerate(texts):
        _draw_box(canvas, lines, spans[node], y[node], height, is_leaf=not inputs[node])
    for route in routes:
        # Arrows land apart, in the order in which they come, so that `x * x` shows two.
        neighbours = sorted((r for r in routes if r[-1] == route[-1]), key=lambda r: y[r[-2]])
        place = next(i for i, rival in enumerate(neighbours) if rival is route)
        level = [i for i, rival in enumerate(neighbours) if y[rival[-2]] == y[route[-1]]]
        middle = level[0] if len(level) == 1 else (len(neighbours) - 1) / 2  # keep a chain straight
        offset = (place - middle) * min(0.16, 0.6 * height / len(neighbours))
        levels = [*(y[node] for node in route[:-1]), y[route[-1]] + offset]
        _draw_arrow(canvas.axes, [spans[node] for node in route], levels)
    return canvas.figure


def _describe_tensor_graph(tensor: Any, names: dict[str, Tensor]) -> tuple[Any, Callable, Callable]:
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"Give a tensor, not a {type(tensor).__name__}; or, for another engine's node, also "
            "give `parents=`, a function that returns a node's inputs."
        )
    if tensor._node is None:
        raise GraphError(
            "This tensor needs no gradient, so it has no graph. Compute it outside `no_grad`, "
            "from a tensor that has `requires_grad=True`."
        )
    name_of = {value._node or value: name for name, value in names.items()}
    data = {allocation_of(value._array): value for value in names.values() if not value._node}

    def stored(node: Any) -> list[Any]:
        arrays = node.saved if isinstance(node.saved, list) else []  # or else they were dropped
        blocks = dict.fromkeys(filter(None, map(allocation_of, arrays)))
        return [block for block in blocks if block.kind == "activation" or block in data]

    def parents(node: Any) -> list[Any]:
        if isinstance(node, Tensor):
            return []
        if node.op and node.saved is None:
            raise GraphError(
                "Backward has freed this graph. Draw it first, or pass `retain_graph=True`."
            )
        return [*(data[b] for b in stored(node) if b in data), *filter(None, node.parents)]

    def label(node: Any) -> str:
        op = None if isinstance(node, Tensor) else node.op
        title = " = ".join(filter(None, [name_of.get(node), op and op.name])) or "leaf"
        lines = [title, str(node.shape) if node.shape else "one number"]
        if op and (nbytes := sum(block.nbytes for block in stored(node))):
            lines.append(f"stores {format_size(nbytes)}")
        return "\n".join(lines)

    return tensor._node, parents, label


def _walk(result: Any, parents: Callable) -> tuple[list[Any], list[list[int]]]:
    """The nodes, `result` first, and for each the places of its inputs in that list."""
    nodes, inputs, place = [result], [], {id(result): 0}
    for node in nodes:  # which grows as we go
        found = list(parents(node))
        for parent in found:
            if id(parent) not in place:
                place[id(parent)] = len(nodes)
                nodes.append(parent)
        inputs.append([place[id(parent)] for parent in found])
        if len(nodes) > MAX_NODES:
            raise ValueError(
                f"This graph has more than {MAX_NODES} nodes, too many to read. Draw one block of "
                "the model, or look at the whole with `mg.MemoryTape`."
            )
    return nodes, inputs


def _arrange(inputs: list[list[int]]) -> tuple[list[list[int]], list[list[int]]]:
    """The columns, and each arrow's route, which has a stand-in node in each column it crosses."""
    depth, waiting = [0] * len(inputs), Counter(parent for found in inputs for parent in found)
    ready = [] if waiting[0] else [0]
    for node in ready:
        for parent in inputs[node]:
            depth[parent] = max(depth[parent], depth[node] + 1)
            waiting[parent] -= 1
            ready += [] if waiting[parent] else [parent]
    if len(ready) < len(inputs):
        raise ValueError("This graph has a cycle: `parents` must return only a node's inputs.")
    routes = []
    for node, found in enumerate(inputs):
        for parent in found:
            crossed = range(depth[parent] - 1, depth[node], -1)
            routes.append([parent, *range(len(depth), len(depth) + len(crossed)), node])
            depth += crossed
    return [[n for n, d in enumerate(depth) if d == at] for at in range(max(depth), -1, -1)], routes


def _heights(columns: list[list[int]], routes: list[list[int]], room: dict) -> dict[int, float]:
    """From the result back, put each node level with what reads it, then remove overlaps."""
    links = [link for route in routes for link in zip(route, route[1:])]
    y = {0: 0.0}
    for column in reversed(columns[:-1]):
        ideal_y = {}
        for node in column:
            readers = [y[reader] for source, reader in links if source == node]
            ideal_y[node] = sum(readers) / len(readers)
        # In a tie, the longer branch goes first, so that a chain keeps to one side of its leaves.
        fed = {reader for _, reader in links}
        edge = -float("inf")
        for node in sorted(column, key=lambda node: (ideal_y[node], node not in fed)):
            y[node] = max(ideal_y[node], edge + room[node] / 2)
            edge = y[node] + room[node] / 2
        pushed = [y[node] - ideal_y[node] for node in column if node in fed] or [0]
        y |= {node: y[node] - min(pushed) for node in column}
    return y


def _draw_box(
    canvas: Canvas, lines: list[str], span: Point, y: float, height: float, is_leaf: bool
) -> None:
    look: Any = LEAF if is_leaf else OP
    canvas.box(span[0], y - height / 2, span[1] - span[0], height, **look)
    for i, line in enumerate(lines):
        look = {"size": 9} if i else {"weight": "bold"}
        level = y + (i - (len(lines) - 1) / 2) * LINE
        canvas.text(sum(span) / 2, level, line, va="center_baseline", **look)


def _draw_arrow(axes: Axes, spans: list[tuple[float, float]], levels: list[float]) -> None:
    """Curve across each gap between columns, and run straight through the columns between."""
    points, codes = [(spans[0][1], levels[0])], [Path.MOVETO]
    for i in range(1, len(spans)):
        last = i == len(spans) - 1
        left, right = spans[i - 1][1], spans[i][0] - (0.1 if last else 0)
        middle = (left + right) / 2
        points += [(middle, levels[i - 1]), (middle, levels[i]), (right, levels[i])]
        points.append((spans[i][0 if last else 1], levels[i]))
        codes += [Path.CURVE4] * 3 + [Path.LINETO]
    look: Any = {"arrowstyle": "-|>", "mutation_scale": 10, "color": GREY, "linewidth": 1.1}
    axes.add_patch(FancyArrowPatch(path=Path(points, codes), **look))
