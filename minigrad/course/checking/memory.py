"""Judge a memory exercise: on its result, its gradients, its rise and its recomputation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn
from minigrad.course.checking.case import Case, Unexplained, Wrong
from minigrad.course.checking.values import close, numbers, wrong_kind
from minigrad.course.checking.words import show
from minigrad.remat.sublinear import Planned

SUBLINEAR = [mg.sublinear, Planned]  # to forbid it, even as a decorator, which runs before a check
CUT = "`no_grad()`, `detach()`, `.item()` or a new tensor made from the values"


@dataclass(frozen=True)
class Run:
    """One measured step: its result, its gradients in one flat array, and its tape."""

    result: Any
    gradients: np.ndarray
    missing: list[bool]  # for each of the tensors, whether it got no gradient
    tape: mg.MemoryTape


class Tap(nn.Module):
    """A first layer that changes nothing, and records each batch that an answer runs."""

    def __init__(self, case: Case) -> None:
        self.note = lambda *event: case.note(*event)  # a copy of the model must not copy the case

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        """Note the batch's rows, and its first number if it makes a graph."""
        if isinstance(x, mg.Tensor):
            self.note("rows", len(x))
            if mg.is_grad_enabled():
                self.note("forward", float(x.detach().numpy().flat[0]))
        return x


def gradients(tensors: Iterable[mg.Tensor]) -> np.ndarray:
    """Every `.grad` in one flat array, with zeros for None."""
    each = [np.zeros(t.shape) if t.grad is None else numbers(t.grad) for t in tensors]
    return np.concatenate([np.zeros(0), *(gradient.ravel() for gradient in each)])


def weights(model: nn.Module) -> np.ndarray:
    """All of a model's parameters, in one flat array."""
    return np.concatenate([numbers(p).ravel() for p in model.parameters()])


def measure(step: Callable[[], Any], tensors: Iterable[mg.Tensor]) -> Run:
    """Run `step` under a tape, with the gradients of `tensors` starting and ending as None."""
    tensors = list(tensors)
    for tensor in tensors:
        tensor.grad = None
    with mg.MemoryTape() as tape:
        result = step()
    run = Run(result, gradients(tensors), [t.grad is None for t in tensors], tape)
    for tensor in tensors:
        tensor.grad = None
    return run


def measure_backward(forward: Callable[[], Any], tensors: Iterable[mg.Tensor]) -> Run:
    """Measure `forward`, and the backward pass from its sum. The result is `forward`'s values."""

    def step() -> np.ndarray:
        output = as_tensor(forward())
        values = numbers(output)
        if output.requires_grad:
            output.sum().backward()
        return values.reshape(()) if values.size == 1 else values  # a loss may start as zeros(1)

    return measure(step, tensors)


def as_tensor(result: Any) -> mg.Tensor:
    """An answer's result, which must be a tensor."""
    if isinstance(result, float | np.ndarray):
        raise Wrong(
            f"return a tensor, not {show(result)}. `.item()` and `.numpy()` leave the graph "
            "behind, and backward needs it."
        )
    if not isinstance(result, mg.Tensor):
        raise wrong_kind(result, "one tensor")
    return result


def expect_gradients(yours: Run, plain: Run) -> None:
    """Raise `Wrong` unless `yours` has `plain`'s gradients. Its result is known to be right."""
    lost = sum(yours.missing) - sum(plain.missing)
    if lost > 0:
        which = "none of the parameters got a"
        if not all(yours.missing):
            which = f"{lost} of the {len(yours.missing)} parameters got no"
        raise Wrong(f"the result is right, but {which} gradient. The graph is cut, by {CUT}.")
    if not close(yours.gradients, plain.gradients):
        raise Unexplained(
            f"the result is right, but not its gradient. Is a part cut off from the graph by {CUT}?"
        )


def expect_memory(
    case: Case, yours: Run, target: Run, plain: Run, advice: str, slack: float, recompute: float = 0
) -> None:
    """Raise `Wrong`, with `advice`, unless `yours` rises by at most `slack` times `target`'s rise,
    and repeats at most `recompute` forward passes. Its values are known to be right."""
    case.tapes = {"yours": yours.tape, "target": target.tape}
    right = "right gradients" if plain.gradients.size else "right result"
    rise, allowed = yours.tape.rise, slack * target.tape.rise
    if rise > allowed:
        saved = "no memory saved" if rise >= 0.9 * plain.tape.rise else "too little memory saved"
        raise Wrong(
            f"{right}, but {saved}. Yours rises by {_kib(rise)}, the plain run by "
            f"{_kib(plain.tape.rise)}, and {_kib(allowed)} is allowed. {advice}"
        )
    if yours.tape.recompute > recompute + 1e-9:
        raise Wrong(
            f"{right} and little memory, but too much recomputation: "
            f"{yours.tape.recompute:.2f} forward passes, and {recompute:.2f} is allowed. {advice}"
        )


def _kib(nbytes: float) -> str:
    return f"{nbytes / 1024:,.0f} KiB"
