"""Checks for lesson 3. The right numbers of bytes are measured, never worked out."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn, optim
from minigrad.course.checking import Case, Exercise, Unexplained, Wrong, details, values
from minigrad.course.checking.memory import Run, Tap, expect_memory, measure
from minigrad.course.checking.watch import Endless
from minigrad.course.checking.words import call, counted
from minigrad.nn import functional as F

fixed_cost = Exercise("3.1", "Before the first activation", answer="fixed_bytes")


OPTIMIZERS = ("sgd", "momentum", "adam")


def _measured_bytes(case: Case, widths: list[int], name: str) -> int:
    before = mg.memory_allocated()
    model = nn.Sequential(*(nn.Linear(a, b) for a, b in pairwise(widths)))
    sgd = partial(optim.SGD, lr=0.1, momentum=0.9 if name == "momentum" else 0)
    optimizer = optim.Adam(model.parameters()) if name == "adam" else sgd(model.parameters())
    model(case.normal(1, widths[0])).sum().backward()
    optimizer.step()
    return mg.memory_allocated() - before


def _why_not_fixed_bytes(got: np.ndarray, right: np.ndarray, widths: list[int]) -> str | None:
    """The cause, from the bytes for all three optimizers. They tell a wrong count of parameters,
    which scales all three alike, from a wrong count of arrays, which does not."""
    layers = np.array([a * b + b for a, b in pairwise(widths)])
    total, biases = layers.sum(), sum(widths[1:])
    weights, arrays = total - biases, right / (4 * total)
    parameters = {
        "The biases are missing.": weights,
        "A bias has a number for each output of its layer, not for each input.": (
            weights + sum(widths[:-1])
        ),
        "The input has no bias: only the layers' outputs do.": weights + sum(widths),
        "The last layer is left out.": total - layers[-1],
        "Only the last layer is counted. Add the layers up.": layers[-1],
        "It adds up the widths. A layer's weight has inputs × outputs numbers.": sum(widths),
    }
    causes = {cause: 4 * count * arrays for cause, count in parameters.items()} | {
        **{cause: factor * right for cause, factor in values.UNITS.items()},
        "The gradients are missing, or else the weights: each optimizer is one array short.": (
            right - 4 * total
        ),
        "Each optimizer has one array too many. Plain SGD keeps none.": right + 4 * total,
        "The optimizer's state is missing.": 0 * right + 8 * total,
        "It counts the weights alone, with no gradients and no state.": 0 * right + 4 * total,
        "The biases have gradients and state too.": 4 * (weights * arrays + biases),
    }
    for cause, value in causes.items():
        if values.close(got, value, 1e-9):
            return cause
    if not (got % (4 * total)).any():
        i = int(np.argmax(got != right))
        size = "small" if got[i] < right[i] else "large"
        return (
            f"The optimizer's state is too {size}: for {OPTIMIZERS[i]!r} you count "
            f"{got[i] / (4 * total):g} arrays of the parameters' size. There are {arrays[i]:g}, "
            "with the weights and their gradients."
        )
    if (factor := values.ratio(got, right, 1e-9)) and not (got % (4 * arrays)).any():
        return f"It counts {factor * total:.6g} parameters, but this model has {total}."
    return None


@fixed_cost.part("three optimizers", points=1)
def _(fixed_bytes: Any, case: Case) -> None:
    widths = case.rng.choice(range(3, 41), [4, 2, 5][case.index], replace=False).tolist()
    calls = [call("fixed_bytes", widths, name) for name in OPTIMIZERS]
    got = np.array(
        [values.as_numbers(c, fixed_bytes(widths, name)) for c, name in zip(calls, OPTIMIZERS)]
    )
    right = np.array([_measured_bytes(case, widths, name) for name in OPTIMIZERS], float)
    cause = _why_not_fixed_bytes(got, right, widths) if got.shape == right.shape else None
    for what, yours, due in zip(calls, got, right):
        values.expect(what, yours, due, {cause: yours} if cause else {}, tolerance=0)


evaluating = Exercise("3.2", "Evaluation that does not grow", answer="evaluate", watch=True)


def _why_evaluation_grows(case: Case, yours: Run, plain: Run) -> str:
    if max(details(case.events, "rows")) > 512:
        return "The batches are joined into one, so memory grows with their number."
    if not details(case.events, "forward"):
        return "No graph is built, but something from each batch or each layer is kept."
    if yours.tape.rise > 0.9 * plain.tape.rise:
        return (
            "The model runs outside `mg.no_grad()`, and a total or a list of tensors holds every "
            "batch's graph."
        )
    return (
        "Each batch still builds a graph, which backward will never use: the model runs outside "
        "`mg.no_grad()`. Neither `.item()`, `detach()` nor `eval()` prevents that."
    )


@evaluating.part("the loss and the memory", points=2, cases=2)
def _(evaluate: Any, case: Case) -> None:
    hidden = [layer for _ in range(8) for layer in (nn.Linear(32, 32), nn.ReLU())]
    model, n = nn.Sequential(Tap(case), *hidden, nn.Linear(32, 1)), case.integer(3, 5)
    batches = [(case.normal(512, 32), case.normal(512, 1) + i) for i in range(n)]

    def losses() -> list[mg.Tensor]:
        return [F.mse_loss(model(x), y) for x, y in batches]

    plain = measure(lambda: values.numbers(losses()), [])
    with mg.no_grad():
        target = measure(losses, [])
    yours, each = measure(lambda: evaluate(model, batches), []), plain.result
    if details(case.events, "backward"):
        raise Wrong("evaluation called backward, which would leak into the next update.")
    mistakes = {
        "It is the sum over the batches, not their mean.": each.sum(),
        "Only the last batch counts. The total is overwritten, not added to.": each[-1] / n,
        "Only the last batch counts. Add the losses up, and divide.": each[-1],
        "Only the first batch counts. The loop ends too soon.": each[0] / n,
        "The total is divided inside the loop, again and again.": each @ n ** np.arange(-n, 0.0),
    }
    sizes = {"the number of batches": n, "the rows of a batch": 512, "all the rows": 512 * n}
    factors = values.divisions("the number of batches", sizes)
    got = values.as_numbers("the loss", yours.result).squeeze()
    values.expect("the loss", got, each.mean(), mistakes, factors=factors)
    advice = _why_evaluation_grows(case, yours, plain)
    expect_memory(case, yours, target, plain, advice, slack=1.5)
    if not all(p.requires_grad for p in model.parameters()):
        raise Wrong("it leaves the model frozen, so training could not go on after it.")
    if measure(lambda: evaluate(model, batches * 2), []).tape.rise > yours.tape.rise + 1024 * n:
        raise Wrong("its memory still grows with the batches: it keeps their outputs.")


saving = Exercise("3.3", "What does forward keep?", answer="kept_bytes", unneeded=["width"])


def _kept(case: Case, batch: int, width: int, layers: list[Any]) -> int:
    """By how much memory really grows."""
    model: list[nn.Module] = []
    x = case.normal(batch, width)
    for layer in layers:
        model.append(nn.ReLU() if layer == "relu" else nn.Linear(width, layer))
        width = width if layer == "relu" else layer
    before = mg.memory_allocated()
    output = nn.Sequential(*model)(x)
    return mg.memory_allocated() - before if output.requires_grad else 0


def _counting(how_often: Callable[[str, str], int], inputs: int = 0) -> Callable[..., int]:
    """A rule that counts each output `how_often(its layer, the next)`, and x `inputs` times.

    A layer is "L" or "R", and after the last comes "end".
    """

    def rule(batch: int, width: int, layers: list[Any]) -> int:
        kinds = ["R" if layer == "relu" else "L" for layer in layers] + ["end"]
        total = inputs * width
        for layer, kind, following in zip(layers, kinds, kinds[1:]):
            width = width if layer == "relu" else layer
            total += width * how_often(kind, following)
        return 4 * batch * total

    return rule


def _slips_in_kept_bytes(right: Callable[..., int]) -> dict[str, Callable[..., Any]]:
    def plus(extra: Callable[..., int], times: float = 1) -> Callable[..., float]:
        return lambda *arguments: right(*arguments) + times * extra(*arguments)

    def each(*pairs: str) -> Callable[..., int]:
        return _counting(lambda kind, following: f"{kind} {following}" in pairs)

    def one_width(batch: int, width: int, layers: list[Any]) -> int:
        return right(batch, width, [layer if layer == "relu" else width for layer in layers])

    freed = "A Linear's output that only a ReLU reads is stored by neither, and is freed."
    return {
        **{cause: plus(right, factor - 1) for cause, factor in values.UNITS.items()},
        "Only the final output is counted. Add up all that are kept.": each("L end", "R end"),
        "The batch is left out: that is for one row.": lambda *given: right(1, *given[1:]),
        f"That is every layer's output, or a ReLU's twice. {freed}": _counting(lambda *_: 1),
        f"That is every layer's output, and the input too. {freed}": _counting(lambda *_: 1, 1),
        "A buffer that two layers store is counted twice. It is one buffer.": plus(each("R L")),
        "The final output is counted twice.": plus(each("L end", "R end")),
        "The input was there before the forward pass. Leave it out.": plus(
            _counting(lambda *_: 0, 1)
        ),
        "The final output is missing: the caller holds it.": plus(each("L end"), -1),
        "A Linear's output is missing where the next Linear stores it as its input.": plus(
            each("L L"), -1
        ),
        "Two ReLUs in a row are counted as one buffer. Each makes and stores its own.": plus(
            each("R R"), -1
        ),
        "The width is never updated: each output has the width of the latest Linear.": one_width,
    }


# What the first pattern that an answer fails has that the ones before it lack.
PATTERNS = {
    "L": "One Linear keeps only its output, of batch × its outputs numbers. x is not counted.",
    "LR": (
        "The ReLU stores its own output, which is as wide as the Linear's. Nothing stores the "
        "Linear's."
    ),
    "LL": "The second Linear stores the first one's output, and the final output is alive too.",
    "LRL": "The ReLU and the next Linear store the same buffer, which counts once.",
}


@saving.part("any order of layers", points=2, cases=1)
def _(kept_bytes: Any, case: Case) -> None:
    inputs = []
    for pattern in [*PATTERNS, "LRR", "LLR", "LRLRLR", "LRLRL", "LLRL", "LRRLL", "LLLR", "LRLLRRL"]:
        widths = case.rng.choice(range(3, 31), len(pattern) + 1, replace=False).tolist()
        layers = [width if kind == "L" else "relu" for width, kind in zip(widths, pattern)]
        inputs.append((case.integer(2, 50), widths[-1], layers))
    right = partial(_kept, case)
    rights = [right(*x) for x in inputs]
    try:
        values.expect_formula(kept_bytes, inputs, rights, _slips_in_kept_bytes(right))
    except Unexplained as fault:
        for rule, x, due in zip(PATTERNS.values(), inputs, rights):
            if not values.close(kept_bytes(*x), due, 0):
                raise Unexplained(f"{fault} {rule}") from None
        raise


searching = Exercise(
    "3.4",
    "The largest batch, in few tries",
    answer="find_largest_batch",
    forbid=[mg.largest_batch],
    max_lines=100_000,
)


def _why_astray(tried: list[int], largest: int) -> str | None:
    """The first try, once both bounds are known, that lies outside them."""
    low, high = 0, math.inf
    for size in tried:
        is_open = low and high < math.inf and high > low + 1
        if is_open and size not in (1, high // 2) and not low <= size <= high:
            return (
                f"It knows that {low} fits and {high} does not, and yet tries {size}. The middle "
                "is `(low + high) // 2`; a size that fits is the new low, and one that fails the "
                "new high."
            )
        low, high = (max(low, size), high) if size <= largest else (low, min(high, size))
    return None


def _why_so_many(tried: list[int], largest: int) -> str:
    """Why a search has used up its tries."""
    last, strides = tried[-8:], np.diff(tried[-8:])
    if min(last) > largest and (strides > 0).all():
        return "It goes on growing after a batch has failed. Is the failure noticed?"
    if cause := _why_astray(tried, largest):
        return cause
    if len(set(last)) <= 2:
        return (
            f"It repeats one size, {last[-1]}: the bounds have stopped moving. Check how they are "
            "updated, and when the loop ends."
        )
    if len(set(strides)) == 1:
        found = "After a failure, halve the gap" if max(tried) > largest else "Double the size"
        return f"It moves by {abs(strides[0])} at a time. Take larger strides. {found}."
    return "Double until a batch fails, and then halve the gap with each try."


def _why_not_largest(got: float, tried: list[int], largest: int) -> str | None:
    """Why a search ended on the wrong size, from what it had tried."""
    low = max((size for size in tried if size <= largest), default=0)
    high = min((size for size in tried if size > largest), default=None)
    if largest == 0:
        return "Not even one sample fits, so return 0. Do not assume that 1 does."
    if got == high:
        return "That is the first batch that does not fit. Return the last one that did."
    if high is None and got >= low:
        return (
            f"No batch above {low} is tried, and none failed. Assume no upper limit: grow until "
            "one fails."
        )
    if high is not None and (cause := _why_astray(tried, largest)):
        return cause
    if high is not None and low < got < high:
        return (
            f"It returns {got:g}, which it never tried. Only a size that has run is known to fit."
        )
    if got < low and len(set(tried)) > 1 and high == low + 1:
        return f"The search found that {low} fits and {high} does not, but returns something less."
    if got < low:
        return (
            f"A batch of {low} ran with no error, yet is treated as too large. `step` returns "
            "nothing: a batch fits if it does not raise, and then the search must go up."
        )
    if got == low and low & (low - 1) == 0 and high == 2 * low:
        return "That is the largest power of two that fits. Search above it."
    if high is not None and high - low > 1:
        return (
            f"It stops knowing only that {low} fits and {high} does not, with "
            f"{counted(high - low - 1, 'size')} between them untried. Go on until they differ by 1."
        )
    return None


@searching.part("any limit", points=3, cases=10)
def _(find_largest_batch: Any, case: Case) -> None:
    large = [case.integer(70, 120), case.integer(600, 1000), case.integer(600_000, 1_000_000)]
    right = [*large, 2 ** case.integer(3, 9), 1, 0, 37, 38, 2, 3][case.index]
    tried: list[int] = []
    faults: list[Wrong] = []  # kept, because an answer's `except` may swallow them

    def step(batch: int) -> None:
        if len(tried) == 50:
            many = f"when {right} is the largest that fits, it needs more than 50 tries"
            faults.append(Wrong(f"{many}, ending in {tried[-3:]}. {_why_so_many(tried, right)}"))
        elif batch != int(batch) or batch < 1:
            advice = "Halve with `//`." if batch != int(batch) else "Take it that 0 fits, untried."
            faults.append(Wrong(f"step({batch}) is called, but a batch is 1, 2, 3... {advice}"))
        else:
            tried.append(int(batch))
            if batch > right:
                raise mg.OutOfMemoryError(f"a batch of {batch} does not fit")
            return
        raise faults[-1]

    what = f"the answer when {right} fits and {right + 1} does not"
    try:
        got = values.as_numbers(what, find_largest_batch(step))
    except Endless:
        if faults:
            raise faults[0] from None
        raise
    if not values.close(got, right, 0):
        if faults:
            raise faults[0]
        cause = _why_not_largest(float(got), tried, right) if got.ndim == 0 else None
        values.expect(what, got, right, {cause: got} if cause else {}, tolerance=0)
