"""Values as a message shows them: short, and the same on every machine."""

import inspect
from collections.abc import Iterable
from itertools import groupby, islice
from typing import Any

import numpy as np

import minigrad as mg


def show(value: Any, most: int = 12) -> str:
    """A value in a few words. A collection shows `most` items at most."""
    if isinstance(value, np.generic) or isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e12 else f"{value:.5g}"
    if value is None or isinstance(value, int | str):
        return f"{value!r:.60}"
    if isinstance(value, np.ndarray) and value.size <= most:
        return show(value.tolist(), most)
    if isinstance(value, np.ndarray | mg.Tensor):
        kind = "an array" if isinstance(value, np.ndarray) else "a tensor"
        return f"{kind} of shape {value.shape}"
    if isinstance(value, list | tuple) and most > 1:
        items = [show(item, most // 3) for item in islice(value, most)]
        text = ", ".join(items + ["..."] * (len(value) > most))
        return f"[{text}]" if isinstance(value, list) else f"({text}{',' * (len(value) == 1)})"
    name = "function" if inspect.isroutine(value) else type(value).__name__
    return f"{'an' if name[0] in 'aeiouAEIOU' else 'a'} {name}"


def call(name: str, *arguments: Any) -> str:
    """A call as a student could type it."""
    return f"{name}({', '.join(show(argument) for argument in arguments)})"


def spans(numbers: Iterable[int]) -> str:
    """Whole numbers, with each run of neighbours as one span.

    >>> spans([1, 2, 3, 7, 9, 10])
    '1 to 3, 7, 9, 10'
    """
    parts = []
    for _, group in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in group]
        parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    return ", ".join(parts[:6] + ["..."] * (len(parts) > 6))


def counted(number: int, noun: str) -> str:
    """A number and its noun: "1 layer", "2 layers"."""
    ending = "" if number == 1 else "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{number:,} {noun}{ending}"


def times(number: float) -> str:
    """How often: "once", "twice", "3 times"."""
    return {1: "once", 2: "twice"}.get(number, f"{number:g} times")  # type: ignore[call-overload]
