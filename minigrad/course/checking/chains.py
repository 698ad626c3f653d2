"""A chain of layers that record when they run, and what that says of an answer's checkpoints."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import minigrad as mg
from minigrad import nn
from minigrad.course.checking.case import Case, Event, Wrong, details
from minigrad.course.checking.memory import Run, expect_gradients, measure_backward
from minigrad.course.checking.values import Mistakes, close, expect
from minigrad.course.checking.words import counted, show, spans

NO_CHECKPOINT = "Nothing was checkpointed: `checkpoint` is never called."


class Layer(nn.Module):
    """One layer of a chain. It makes one buffer the size of its input, which backward reads."""

    def __init__(self, case: Case, width: int, number: int) -> None:
        self.weight = nn.Parameter(mg.tensor(case.rng.uniform(0.9, 1.1, width).astype("float32")))
        self.note = lambda: case.note("layer", number)  # a copy of it must not copy the case

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        """Multiply each feature by its weight."""
        if not isinstance(x, mg.Tensor):
            advice = " Does a function of yours lack a `return`?" * (x is None)
            raise Wrong(f"a layer takes one tensor, but is given {show(x)}.{advice}")
        self.note()
        return x * self.weight


def chain(case: Case, n: int) -> tuple[nn.Sequential, mg.Tensor]:
    """`n` equal layers and their input. The weights are tiny beside the activations' 64 KiB."""
    return nn.Sequential(*(Layer(case, 16, number) for number in range(n))), case.normal(1024, 16)


@dataclass
class Segment:
    """One call of `checkpoint`, or the whole forward pass."""

    loose: int = 0  # the layers that ran in it, and in no checkpoint inside it
    inner: list["Segment"] = field(default_factory=list)

    @property
    def length(self) -> int:
        """All the layers that ran in it."""
        return self.loose + sum(segment.length for segment in self.inner)

    @property
    def depth(self) -> int:
        """How many levels of checkpoints are inside it."""
        return max((1 + segment.depth for segment in self.inner), default=0)


def segments(events: list[Event]) -> Segment:
    """How a forward pass was cut."""
    open_now = [Segment()]
    for event in events:
        if event.what == "layer":
            open_now[-1].loose += 1
        elif event.what == "checkpoint":
            open_now[-1].inner.append(segment := Segment())
            open_now.append(segment)
        elif event.what == "checkpoint ends":
            open_now.pop()
    return open_now[0]


def describe_cuts(cuts: Sequence[Segment]) -> str:
    """Such as "8 checkpoints of 5 to 6 layers"."""
    low, high = min(cut.length for cut in cuts), max(cut.length for cut in cuts)
    sizes = counted(high, "layer") if low == high else f"{low} to {high} layers"
    return f"{counted(len(cuts), 'checkpoint')} of {sizes}"


def why_unchecked(whole: Segment) -> str | None:
    """The reason, if most of the layers ran outside every checkpoint."""
    if not whole.inner:
        return NO_CHECKPOINT
    if whole.loose > max(whole.length / 4, 1.5 * max(cut.length for cut in whole.inner)):
        return (
            f"{whole.loose} of the {whole.length} layers ran outside any checkpoint. Pass "
            "`checkpoint` the function that runs them, not a result that is computed already."
        )
    return None


def expect_each_layer_once(case: Case, n: int) -> None:
    """Raise `Wrong` unless the answer's forward pass ran the `n` layers in order."""
    ran = details(case.events, "layer")
    counts = Counter(ran)
    if missing := [number for number in range(n) if number not in counts]:
        cause = "Look at where each slice starts and ends."
        if missing == list(range(missing[0], n)):
            cause = "The loop ends too soon, or the layers left over at the end are dropped."
        if any(not cut.length for cut in segments(case.events).inner):
            cause = "Some slices are empty. A slice `[a:b]` ends at b, which is not its length."
        raise Wrong(
            f"the forward value is already wrong: of the {n} layers, counted from 0, number "
            f"{spans(missing)} never ran. {cause}"
        )
    if again := sorted(number for number in counts if counts[number] > 1):
        raise Wrong(
            f"in the forward pass, of the {n} layers, counted from 0, number {spans(again)} ran "
            "more than once. Either the slices overlap, or a segment is run again outside its "
            "checkpoint."
        )
    if ran != sorted(ran):
        raise Wrong(f"the layers ran out of order: {spans(ran)}.")


def expect_output(case: Case, yours: Run, plain: Run, n: int, mistakes: Mistakes) -> None:
    """Raise `Wrong` unless the forward pass through a chain of `n` layers is right."""
    ran = details(case.events, "layer")
    is_known = any(close(yours.result, each) for each in (plain.result, *mistakes.values()))
    if not is_known or sorted(ran) == list(range(n)):
        expect_each_layer_once(case, n)
    expect("the forward value", yours.result, plain.result, mistakes)


def run_chain(answer: Any, case: Case, n: int, target: Callable[..., Any]) -> tuple[Run, Run, Run]:
    """Run `answer(layers, x)` on `n` layers, and raise `Wrong` unless its values are right.

    Returns its run, that of `target`, which takes the same arguments, and the plain one.
    """
    model, x = chain(case, n)
    plain = measure_backward(lambda: model(x), model.parameters())
    yours = measure_backward(lambda: answer(list(model), x), model.parameters())
    if not close(yours.result, plain.result):
        expect_each_layer_once(case, n)
        raise Wrong(
            "the forward value is already wrong, though every layer ran once. A result is not "
            "passed on: each layer and each segment must take the output of the one before, and "
            "the last output must be returned."
        )
    expect_output(case, yours, plain, n, {})
    expect_gradients(yours, plain)
    return yours, measure_backward(lambda: target(list(model), x), model.parameters()), plain
