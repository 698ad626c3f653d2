"""Lesson 13's text: dates written in two ways, so that eye and calendar can both check them."""

import string
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Any

import numpy as np

import minigrad as mg

__all__ = ["ALPHABET", "PADDING", "TOKENS", "batches", "encode", "is_right", "lines", "write"]

# Spelt out, because `calendar` and `strftime` follow the computer's language.
_MONTHS = "January February March April May June July August September October November December"
_FIRST, _DAYS = date(1900, 1, 1), 73_049  # to the end of 2099
_START, _END = "^", "."

ALPHABET = "".join(sorted({*_START, *_END, *_MONTHS, *string.digits, *" is -"}))
"""The characters, in the order of their ids. A line starts after "^" and ends with a full stop."""
TOKENS = 32
"""The length of the longest line."""
PADDING = -100
"""The label past the end of a line, which `cross_entropy` ignores."""


def _line(day: date) -> str:
    return f"{day.isoformat()} is {day.day} {_MONTHS.split()[day.month - 1]} {day.year}{_END}"


def lines(count: int, seed: int = 0, held_out: bool = False) -> list[str]:
    """Lines about random days from 1900 to 2099. One day in ten is held out, and never trained on.

    >>> from minigrad.course import dates
    >>> dates.lines(1)
    ['2070-02-15 is 15 February 2070.']
    """
    days = np.arange(_DAYS)
    chosen = np.random.default_rng(seed).choice(days[(days % 10 == 0) == held_out], count)
    return [_line(_FIRST + timedelta(int(day))) for day in chosen]


def is_right(line: str) -> bool:
    """Whether a line names a day that exists, and names it correctly both times.

    >>> from minigrad.course import dates
    >>> [dates.is_right(f"{year}-02-29 is 29 February {year}.") for year in (1900, 2000)]
    [False, True]
    """
    try:
        return line == _line(date.fromisoformat(line[:10]))
    except ValueError:
        return False


def encode(lines: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Host arrays with a row for each line: the ids to read, and the id that follows each."""
    x, y = np.zeros((len(lines), TOKENS), np.int64), np.full((len(lines), TOKENS), PADDING)
    for row, line in enumerate(lines):
        ids = _ids(line)
        x[row, : len(line)], y[row, : len(line)] = ids[:-1], ids[1:]
    return x, y


def batches(size: int, count: int, seed: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """`count` batches of `size` training lines, as `encode` gives them."""
    text = lines(size * count, seed)
    for start in range(0, len(text), size):
        yield encode(text[start : start + size])


def write(model: Any, prompts: Sequence[str], temperature: float = 0.0) -> list[str]:
    """Let a GPT finish each prompt, as far as its first full stop. A prompt may be empty.

    The random stream is left as it was, so looking at samples does not change the training.
    """
    if isinstance(prompts, str):
        raise TypeError(f"Give a list of prompts, such as [{prompts!r}].")
    written, state = {}, mg.get_rng_state()
    try:
        for length in sorted(set(map(len, prompts))):  # those of one length make one batch
            rows = [row for row, prompt in enumerate(prompts) if len(prompt) == length]
            start = mg.tensor([_ids(prompts[row]) for row in rows])
            for row, ids in zip(rows, model.generate(start, TOKENS - length, temperature).numpy()):
                text, end, _ = "".join(ALPHABET[i] for i in ids[1:]).partition(_END)
                written[row] = text + end
    finally:
        mg.set_rng_state(state)
    return [written[row] for row in range(len(prompts))]


def _ids(text: str) -> list[int]:
    if len(text) > TOKENS:
        raise ValueError(f"A line has at most {TOKENS} characters, but {text!r} has {len(text)}.")
    if unknown := sorted(set(text) - set(ALPHABET)):
        raise ValueError(f"No date has {unknown[0]!r} in it. Use only these: {ALPHABET!r}.")
    return [ALPHABET.index(character) for character in _START + text]
