"""Compare a result with the right one, and name the mistake that would give just that result."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import minigrad as mg
from minigrad.course.checking.case import Ambiguous, Unexplained, Wrong
from minigrad.course.checking.words import call, show, spans

Mistakes = Mapping[str, Any]  # the message for each misconception, and the value that it leads to
UNITS = {  # the factor of each slip in a count of bytes
    "That counts numbers, not bytes. A float32 takes 4 bytes.": 1 / 4,
    "That is 8 bytes for each number. A float32 takes 4.": 2,
    "That counts bits. A float32 takes 4 bytes.": 8,
}


def wrong_kind(got: Any, wanted: str) -> Wrong:
    """What to say of a result that is not the kind of thing that the statement asks for."""
    if got is None:
        return Wrong("the result is None. Is a `return` missing?")
    advice = " Is a call's `()` missing?" if callable(got) else ""
    return Wrong(f"return {wanted}, not {show(got)}.{advice}")


def unpack(got: Any, *names: str) -> Any:
    """A result with an item for each name, in a tuple, a list or an array."""
    is_sequence = isinstance(got, tuple | list) or isinstance(got, np.ndarray) and got.ndim
    if not is_sequence or len(got) != len(names):
        raise wrong_kind(got, f"({', '.join(names)})")
    return got


def numbers(value: Any) -> np.ndarray:
    """A number, an array, a tensor or a sequence of them as float64, on the host."""
    if value is None or isinstance(value, str):
        raise TypeError(f"{value!r} is not a number")
    if isinstance(value, mg.Tensor):
        value = value.detach().numpy()
    elif isinstance(value, list | tuple):
        value = [numbers(item) for item in value]
    return np.array(value, dtype=np.float64)


def as_numbers(what: str, got: Any) -> np.ndarray:
    """`numbers(got)`, or a `Wrong` that says what `got` is instead."""
    try:
        return numbers(got)
    except (TypeError, ValueError):
        if got is None or callable(got):
            raise wrong_kind(got, "a value") from None
        raise Wrong(f"{what} should be made of numbers, but is {show(got)}.") from None


def close(got: Any, right: Any, tolerance: float = 1e-4) -> bool:
    """Equal in shape, and in value to within `tolerance` times the largest right entry."""
    got, right = numbers(got), numbers(right)
    return got.shape == right.shape and bool(_agree(got, right, tolerance).all())


def ratio(got: Any, right: Any, tolerance: float = 1e-4) -> float | None:
    """The number by which `right` must be multiplied to give `got`, if there is one."""
    got, right = numbers(got), numbers(right)
    if got.shape != right.shape or not right.any() or not np.isfinite([got, right]).all():
        return None
    factor = float(np.vdot(got, right) / np.vdot(right, right))
    return factor if factor and close(got, factor * right, tolerance) else None


def expect(
    what: str,
    got: Any,
    right: Any,
    mistakes: Mistakes | None = None,
    tolerance: float = 1e-4,
    factors: Mapping[str, float] | None = None,
) -> None:
    """Raise `Wrong` unless `got` is `right`. `what` names the value ("the gradient").

    A mistake is named only if it is the one that gives `got`. If none does, `factors` are tried:
    mistakes that multiply the right value by a number, such as those from `divisions`.
    """
    got, right = as_numbers(what, got), numbers(right)
    if close(got, right, tolerance):
        return
    multiples = {message: factor * right for message, factor in (factors or {}).items()}
    for known in (mistakes or {}, multiples):
        if causes := [cause for cause, value in known.items() if close(got, value, tolerance)]:
            raise _blame(f"{what} {_difference(got, right, tolerance, briefly=True)}.", causes)
    raise Unexplained(f"{what} {_difference(got, right, tolerance)}.")


def expect_formula(
    answer: Callable[..., Any],
    inputs: Sequence[tuple[Any, ...]],
    right: Sequence[float],
    mistakes: Mapping[str, Callable[..., Any]],
    tolerance: float = 0,
) -> None:
    """Raise `Wrong` unless `answer` gives the right number for each of `inputs`, simplest first.

    Each mistake is a function of the same arguments. One number can agree with it by chance, so
    it is named only if it agrees with the answer on all the inputs.
    """
    calls = [call(answer.__name__, *arguments) for arguments in inputs]
    got = [as_numbers(what, answer(*arguments)) for what, arguments in zip(calls, inputs)]
    wrong = [i for i in range(len(inputs)) if not close(got[i], right[i], tolerance)]
    if not wrong:
        return
    first = wrong[0]
    fault = f"{calls[first]} {_difference(got[first], numbers(right[first]), tolerance)}."
    causes = [
        cause
        for cause, mistake in mistakes.items()
        if all(close(y, mistake(*x), max(tolerance, 1e-9)) for x, y in zip(inputs, got))
    ]
    if causes:
        raise _blame(fault, causes)
    if all(np.array_equal(value, got[0]) for value in got):
        raise Wrong(f"{fault} It is the same whatever the input. Compute it from the input.")
    raise Unexplained(fault)


def divisions(divisor: str, sizes: Mapping[str, float]) -> dict[str, float]:
    """The factor that each slip in dividing by `sizes[divisor]` gives, for `expect`.

    `sizes` names the numbers of a case that an answer could divide by. They should all differ.
    """
    d = sizes[divisor]
    factors = {
        f"It is not divided by {divisor}.": d,
        f"It is divided by {divisor} twice.": 1 / d,
        f"It is multiplied by {divisor}, where it should be divided.": d * d,
        f"It is divided by one more than {divisor}.": d / (d + 1),
    }
    if d > 2:
        factors[f"It is divided by one less than {divisor}."] = d / (d - 1)
    for name, size in sizes.items():
        if size not in (1, d):
            factors[f"It is divided by {name} ({size:g}), and not by {divisor} ({d:g})."] = d / size
            if d * size not in sizes.values():  # or else it is the line above, for that size
                factors[f"It is divided by {name} ({size:g}) as well as by {divisor}."] = 1 / size
            factors[f"That is {name}: it is summed over them, or multiplied by it."] = size
    return factors


def _blame(fault: str, causes: list[str]) -> Wrong:
    if len(causes) == 1:
        return Wrong(f"{fault} {causes[0]}")
    either = " Or: ".join(causes)
    return Ambiguous(f"{fault} More than one mistake would give that. Either: {either}")


def _agree(got: np.ndarray, right: np.ndarray, tolerance: float) -> np.ndarray:
    slack = tolerance * np.abs(right[np.isfinite(right)]).max(initial=0)
    return np.isclose(got, right, rtol=0, atol=slack)


def _difference(got: np.ndarray, right: np.ndarray, tolerance: float, briefly: bool = False) -> str:
    """How `got` differs. `briefly` leaves out what would distract from a known cause."""
    if got.shape != right.shape:
        if right.ndim == 0:
            return f"is {show(got)}, but should be one number, {show(right)}"
        return f"has shape {got.shape}, but should have shape {right.shape}"
    if got.size == 1 or got.size <= 4 and np.isfinite(got).all():
        return f"is {show(got)}, but should be {show(right)}"
    if not np.isfinite(got).all():
        return "holds inf or nan" + (
            "" if briefly else ". Look for an overflow, or a division by 0"
        )
    if not got.any():
        return "is all zeros"
    if factor := ratio(got, right, tolerance or 1e-9):
        size = max(abs(factor), 1 / abs(factor))
        faults = ["has the wrong sign"] * (factor < 0)
        if size > 1.001 or factor > 0:
            faults.append(f"is {size:.4g} times too {'large' if abs(factor) > 1 else 'small'}")
        return ", and ".join(faults)
    if briefly:
        return "is wrong"
    if got.size <= 12:
        return f"is {show(got)}, but should be {show(right)}"
    wrong = ~_agree(got, right, tolerance)
    rows = np.flatnonzero(wrong.reshape(len(got), -1).any(axis=1))
    unit = "rows" if got.ndim > 1 else "entries"
    where = "all its" if len(rows) == len(got) else f"{len(rows)} of its"
    where += f" {len(got)} {unit}" + ("" if len(rows) == len(got) else f" ({spans(rows)})")
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"is wrong in {where}. At {list(at)} it is {show(got[at])}, not {show(right[at])}"
