"""Checks for the project. Each step runs beside stand-ins for the others, so none blocks another.

A stand-in only records what it is asked. Right gradients come from finite differences, or by hand.
"""

import inspect
import weakref
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

import minigrad as mg
from minigrad.course.checking.case import Case, Wrong
from minigrad.course.checking.exercise import Exercise
from minigrad.course.checking.values import expect, unpack


class StandIn:
    """Has the attributes that it is given, and no others."""

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)


def _leaf(data: Any, grad: Any = None) -> Any:
    return StandIn(data=data, node=StandIn(sources=(), derivative=None, grad=grad))


@contextmanager
def _beside(answer: Any, **stand_ins: Any) -> Any:
    """Put stand-ins among the notebook's variables. Yield what `meter` is shown, by its id."""
    members = [answer.answer, *getattr(answer.answer, "__dict__", {}).values()]
    functions = filter(inspect.isfunction, map(inspect.unwrap, members))
    names = next((function.__globals__ for function in functions), {})
    shown = weakref.WeakValueDictionary[int, Any]()
    stand_ins |= {"xp": np, "meter": StandIn(watch=lambda a: shown.setdefault(id(a), a))}
    before = {name: names[name] for name in stand_ins if name in names}
    names.update(stand_ins)
    try:
        with answer.running():
            yield shown
    finally:
        for name in stand_ins:
            del names[name]
        names.update(before)


def _need(is_right: Any, otherwise: str) -> None:
    if not is_right:
        raise Wrong(otherwise)


def _fixed(array: Any) -> np.ndarray:
    """A view that raises an error if it is changed in place."""
    return np.broadcast_to(array, np.shape(array))


class Stream:
    """The notebook's `stream`, at a position of the check's choice."""

    def __init__(self, position: int) -> None:
        self.position = position

    def uniform(self, shape: Any) -> np.ndarray:
        self.position += 1
        return np.random.default_rng(self.position).random(shape)


counting = Exercise("17.1", "A byte counter", answer="Meter")


@counting.part("the bytes alive", points=2)
def _(new_meter: Any, case: Case) -> None:
    meter, a, b = new_meter(), np.ones(n := case.integer(3, 9)), np.ones((50, 3), "float32")
    _need(meter.watch(a) is a and meter.watch(a) is a, "`watch` must always return its array.")
    slips = {"That counts numbers, not bytes.": n, "Count a buffer only once.": 16 * n}
    expect("`used`, after watching one array twice,", meter.used, 8 * n, slips)
    _need(len(view := meter.watch(b[:2])) == 2, "`watch` must return the view, and not its base.")
    expect("`used`", meter.used, both := 8 * n + 600, {"Count all of a view's base.": 8 * n + 24})
    watched = weakref.ref(a)
    del a, view
    _need(watched() is None, "the meter keeps the array alive. Remember only its id and bytes.")
    slips = {"Subtract what is freed.": both, "Give `finalize` a view's base, which lives on.": 0}
    expect("`used`, after `del`,", meter.used, 600, slips)
    tape = list(dict.fromkeys(meter.readings))
    expect("`readings`", tape, [8 * n, both, 600], {"Append when it falls too.": [8 * n, both]})
    for _ in range(20):
        new = meter.watch(np.ones(1))
        _need(meter.used > 600, "a new array got a freed one's id, and was not counted.")
        del new


@counting.part("the budget", points=1)
def _(new_meter: Any, case: Case) -> None:
    a, b, refused = np.ones(case.integer(3, 9)), np.ones(2), []
    meter = new_meter(a.nbytes)
    for array in (a, a, b):
        try:
            meter.watch(array)
        except MemoryError:
            refused.append(array is b)
    _need(all(refused), "it refuses an array, though `used` would be within the budget.")
    _need(refused, "it raises no MemoryError for an array that takes `used` over the budget.")
    _need(meter.used == a.nbytes, "an array that was refused is counted in `used`.")


operations = Exercise("17.2", "Ops, with broadcasting", "Ops", [mg.Tensor.backward], max_lines=9999)
P, SIGNS = 0.3, _fixed(np.resize([1.0, -1.0, -1.0], (40, 1)))
SETTINGS: dict[str, Any] = {"dropout": {"p": P}, "squared_hinge": {"signs": SIGNS}}
FACTORS = {"dropout": {"Divide by 1 - p.": 1 - P}, "squared_hinge": {"Divide by the rows.": 40.0}}
BROADCASTS = [[(3,), (5, 3), (1, 3)], [(5, 1), (3,), ()], [(1,), (4, 1, 3), (2, 1)]]
OPS: dict[str, Any] = {  # the statement's formula, given the stream's next draw; each case's shapes
    "sine": (lambda _, x: np.sin(x), [[(2, 3)]]),
    "affine": (lambda _, x, w, b: x @ w.T + b, [[(5, 3), (2, 3), (2,)]]),
    "blend": (lambda _, a, b, t: (1 - t) * a + t * b, [[(2, 3)] * 3, *BROADCASTS]),
    "dropout": (lambda draw, x: np.where(draw < P, 0, x / (1 - P)), [[(9, 7)]]),
    "squared_hinge": (lambda _, s: np.mean((1 - SIGNS * s).clip(0) ** 2), [[(40, 1)]]),
}


def _try_op(name: str, ops: Any, case: Case) -> None:
    formula, shapes = OPS[name][0], OPS[name][1][case.index]
    inputs, stream = [_fixed(case.rng.normal(size=s)) for s in shapes], Stream(case.integer(1, 999))
    draw, settings = Stream(first := stream.position).uniform(shapes[0]), SETTINGS.get(name, {})
    right, factors = formula(draw, *inputs), FACTORS.get(name)
    _need(hasattr(ops.answer, name), "give `check` the class `Ops`, with all five of its ops.")
    with _beside(ops, stream=stream) as shown:
        returned = getattr(ops.answer, name)(*inputs, **settings)
        result, derivative = unpack(returned, "result", "derivative")
        expect(f"the result for shapes {shapes}", result, right, factors=factors)
        shares = derivative(g := _fixed(case.rng.normal(size=right.shape)) if right.ndim else 1.7)
    _need(stream.position <= first + 1, "it draws again from `stream`. Store the first mask.")
    is_tuple = isinstance(shares, tuple | list) and len(shares) == len(inputs)
    _need(is_tuple, "return a tuple of gradients, one for each input. For one, write `(grad,)`.")
    for i, x in enumerate(inputs):
        steps = 1e-7 * np.eye(x.size).reshape(-1, *x.shape)
        moved = [formula(draw, *inputs[:i], x + step, *inputs[i + 1 :]) for step in steps]
        slopes = np.reshape((np.array(moved) - right) / 1e-7, (*x.shape, right.size))
        what = f"for shapes {shapes}, the gradient of input {i + 1}"
        is_summed = np.size(shares[i]) <= x.size
        _need(is_summed, f"{what} has shape {np.shape(shares[i])}. Sum over what was broadcast.")
        slips = {"That is the op's own slope. Multiply it by `g`.": slopes.sum(axis=-1)}
        expect(what, shares[i], slopes @ np.ravel(g), slips, factors=factors)
    known = {*shown, *map(id, [*inputs, result, SIGNS])}
    for array in inspect.getclosurevars(derivative).nonlocals.values():
        is_needless = name == "dropout" and array is inputs[0]
        _need(not is_needless, "its derivative names `x`, and so stores it. Use only the mask.")
        is_unseen = isinstance(array, np.ndarray) and array.base is None and id(array) not in known
        _need(not is_unseen, "its derivative stores an array that `meter` was never shown.")


for name, (_formula, cases) in OPS.items():
    operations.part(name, points=1, cases=len(cases))(partial(_try_op, name))

recording = Exercise("17.3", "Values and the graph", answer="Var")


@recording.part("the graph", points=2)
def _(new_var: Any, case: Case) -> None:
    def op(a: Any, b: Any, *, scale: float = 1) -> Any:
        _need(isinstance(a, np.ndarray), "an op takes arrays. Give it each input's `.data`.")
        return (a - scale * b).sum(), np.negative

    with _beside(new_var) as shown:
        x, w = new_var(np.array([1.0, n := case.integer(2, 9)])), new_var(ones := np.ones(2))
        y = x.apply(op, w, scale=3)
    _need(type(y) is type(x), "`apply` must return a new `Var`.")
    expect("the result", y.data, n - 5, {"The op did not get its settings.": n - 1})
    _need(w.data is ones, "`Var` copies its array. Use `xp.asarray`, which does not.")
    _need(id(x.data) in shown and id(y.data) in shown, "`meter` must watch `.data`.")
    _need(len({x.node, w.node, y.node}) == 3, "two values share a node. Make a new one for each.")
    is_right = y.node.sources in ([x.node, w.node], (x.node, w.node))
    _need(is_right, "`sources` must be a list of the inputs' nodes: not `Var`s, nor a generator.")
    _need(y.node.derivative is np.negative, "the result's node lacks the op's derivative.")
    unread = weakref.ref(x.data)
    del x
    _need(unread() is None, "the result keeps its input alive, though no derivative stores it.")


going_back = Exercise("17.4", "A backward pass that frees", answer="backward", max_lines=10**6)
EARLY = {"A node was visited before all of its uses.": 1 / 2}
GRAPHS: list[Any] = [  # a formula, each op's sources, the slope, and the factors of mistakes
    ("y = x + x", [[0, 0]], 2, {"One use of x replaces the other. Add them.": 1 / 2}),
    ("h = f(x), u = f(h), y = h + u", [[0], [1], [1, 2]], 2, EARLY),
    ("h = f(x), u = f(h), y = u + h", [[0], [1], [2, 1]], 2, EARLY),
    ("a chain of 2,000 ops", [[i] for i in range(2000)], 1, {}),
]


def _graph(x: Any, sources: list[list[int]], derivative: Any) -> Any:
    """The result of a graph whose node 0 is that of `x`, and whose op i has `derivative(i)`."""
    nodes = [x.node]
    for i, own in enumerate(sources):
        nodes += [StandIn(sources=[nodes[j] for j in own], derivative=derivative(i), grad=None)]
    # The list lets go of the newest node first. Freed by recursion, a chain would crash a browser.
    return StandIn(data=x.data, node=nodes[-1], nodes=nodes)


@going_back.part("the gradients", points=2, cases=len(GRAPHS))
def _(backward: Any, case: Case) -> None:
    def add(i: int, g: Any) -> Any:
        _need(i not in visited, "a derivative runs twice. Wait for the node's whole gradient.")
        visited.add(i)
        return (_fixed(g),) * len(sources[i])

    formula, sources, slope, factors = GRAPHS[case.index]
    g = case.rng.uniform(2, 3) if case.index == 1 else _fixed(case.rng.uniform(2, 3, 2))
    x = _leaf(np.ones_like(g))
    for calls in (1, 2):
        visited: set[int] = set()
        with _beside(backward):
            backward(_graph(x, sources, lambda i: partial(add, i)), g)
        _need(x.node.grad is not None, f"for {formula}, the leaf's `grad` is still None.")
        slips = {"Start from `grad`.": slope * x.data, "Add to the old `node.grad`.": slope * g}
        expect(f"for {formula}, x's grad", x.node.grad, calls * slope * g, slips, factors=factors)


@going_back.part("freeing", points=2, cases=1)
def _(backward: Any, case: Case) -> None:
    def derivative(i: int, array: Any, g: Any) -> Any:
        _need(len(stored) <= i + 2, "set `node.derivative = None` as soon as it has run.")
        _need(len(shares) <= 3, "gradients that have been passed on are still alive.")
        return (shares.setdefault(i, g * array),)

    stored, shares = (weakref.WeakValueDictionary[int, Any]() for _ in range(2))
    x, chain = _leaf(np.ones(3)), [[i] for i in range(8)]
    y = _graph(x, chain, lambda i: partial(derivative, i, stored.setdefault(i, np.full(3, 2.0))))
    with _beside(backward):
        backward(y, np.ones(3))
    expect("the gradient of a chain", x.node.grad, np.full(3, 2.0**8))


descending = Exercise("17.5", "Update and clear", answer="Descent")


@descending.part("a step and a clear", points=2, cases=2)
def _(new_descent: Any, case: Case) -> None:
    (start, g), lr = _fixed(case.rng.normal(size=(2, 3))), case.rng.uniform(0.1, 0.4)
    w, unused = _leaf(array := start.copy(), g), _leaf(np.ones(3))
    with _beside(new_descent):
        descent = new_descent(iter([unused, w, w][: 2 + case.index]), lr)
        descent.step()
        factors = {"It goes up the slope.": -1, "A weight that is given twice moves twice.": 2}
        expect("the weight's move", w.data - start, -lr * g, factors=factors)
        _need(w.data is array, "`step` makes a new array. Change `.data` in place, with `-=`.")
        _need(w.node.grad is g, "`step` must leave the gradient as it is.")
        descent.clear()
    _need(w.node.grad is not g, "`clear` must set `.node.grad`. If it does, `weights` is used up.")
    _need(w.node.grad is None, "`clear` keeps an array in `node.grad`. Only None frees it.")


accumulating = Exercise("17.6", "Unequal micro-batches", answer="accumulate_rows", max_lines=9999)


@accumulating.part("each row's share", points=2)
def _(accumulate_rows: Any, case: Case) -> None:
    def loss_of(x: Any, y: Any) -> Any:
        _need(np.array_equal(values[x[:, 0]], y), "`x` and `y` must be cut at the same rows.")
        _need(len(sizes) == len(grads), "go backward after each forward pass, to free its graph.")
        sizes.append(len(y))
        return _leaf(np.array(y.mean()))

    rows, cut = [(7, [7, 7, 2]), (5, [5] * 4), (6, [3])][case.index]
    n, k, sizes, grads = sum(cut), len(cut), list[int](), list[Any]()
    values = case.rng.normal(size=(n, 1))
    with _beside(accumulate_rows, backward=lambda result, grad: grads.append(np.squeeze(grad))):
        loss = accumulate_rows(loss_of, np.arange(n)[:, None], values, rows)
    _need(sizes == cut, f"{n} rows with rows={rows} are cut into {sizes}, and not {cut}.")
    slips = {
        "Each counts as a whole batch. Scale it by its share of the rows.": [1] * k,
        "It divides by k, so each row of the short one counts more.": [1 / k] * k,
        "The short one is scaled as if it were full.": [rows / n] * k,
    }
    expect(f"the scaling of micro-batches of {cut} rows", grads, np.divide(cut, n), slips)
    expect("the gradients are right, but the whole batch's mean loss", loss, values.mean())


replaying = Exercise("17.7", "A checkpoint that replays dropout", answer="checkpoint")


@replaying.part("the same gradient", points=3)
def _(checkpoint: Any, case: Case) -> None:
    def segment(h: Any) -> Any:
        _need(hasattr(h, "node"), "the segment takes a `Var`, and not an array.")
        masks.append(weakref.ref(mask := stream.uniform(6) * stream.uniform(6)))
        return StandIn(data=h.data * mask, leaf=h.node, mask=mask)

    def backward(result: Any, grad: Any) -> None:
        result.leaf.grad = grad * result.mask

    (x, g), masks = _fixed(case.rng.normal(size=(2, 6))), list[Any]()
    stream = Stream(first := case.integer(1, 999))
    slope, next_slope = (segment(_leaf(np.ones(6))).data for _ in range(2))
    stream.position = first
    with _beside(checkpoint, Var=_leaf, backward=backward, stream=stream):
        result, derivative = unpack(checkpoint.answer(x, segment=segment), "result", "derivative")
        _need(isinstance(result, np.ndarray), "an op's result is an array, and not a `Var`.")
        expect("the result", result, x * slope)
        _need(stream.position == first + 2, "forward must move the stream as a plain run does.")
        _need(masks[-1]() is None, "it stores the segment's graph. Keep only the result's array.")
        stream.position = later = first + 2 + 9 * case.index  # as if later layers had drawn
        shares = derivative(g)
    _need(isinstance(shares, tuple | list), "the derivative must return a tuple, `(grad,)`.")
    slips = {"The second run drew other masks. Start it where the first began.": g * next_slope}
    expect("the gradient", unpack(shares, "grad")[0], g * slope, slips)
    _need(stream.position == later, "the derivative moves the stream. Put it back where it was.")


training = Exercise("17.8", "One training step", answer="train_step", max_lines=9999)


@training.part("segments and update", points=3)
def _(train_step: Any, case: Case) -> None:
    class Route(list):
        """Stands in for a `Var`, and knows only which blocks it has been through."""

        def apply(self, op: Any, *, segment: Any) -> Any:
            segments.append((segment, path := segment(Route())))
            return Route(self + path)

    def accumulate_rows(loss_of: Any, x: Any, y: Any, rows: int) -> float:
        calls.append("accumulate_rows")
        path = loss_of(x[:rows], y[:rows])
        _need(path[0] == path[-1] == 4, "give `start` and `loss` a micro-batch, of `rows` rows.")
        _need(path[1:-1] == blocks, f"of {n} blocks, it runs {path[1:-1]}.")
        return 0.25

    n, length = [(11, 3), (8, 4), (5, 5)][case.index]
    blocks, calls, segments = list(range(n)), list[str](), list[Any]()
    ends = {"start": lambda x: Route([len(x)]), "loss": lambda h, y: Route([*h, len(y)])}
    network = StandIn(blocks=[lambda h, i=i: Route([*h, i]) for i in blocks], **ends)
    optimizer = StandIn(step=partial(calls.append, "step"), clear=partial(calls.append, "clear"))
    with _beside(train_step, accumulate_rows=accumulate_rows, checkpoint=None):
        loss = train_step(network, optimizer, np.ones((9, 2)), np.ones((9, 1)), 4, length)
        first, again = [path for _, path in segments], [run(Route()) for run, _ in segments]
    right = [blocks[i : i + length] for i in range(0, n - length, length)]
    _need(first == right, f"of {n} blocks, it checkpoints {first}, and not {right}.")
    _need(again == first, "run again, a segment has other blocks. It reads a loop's variable.")
    order = ["accumulate_rows", "step", "clear"]
    _need(calls in (order, ["clear", *order]), f"it calls {calls}, and not {order}.")
    expect("the loss", loss, 0.25)
