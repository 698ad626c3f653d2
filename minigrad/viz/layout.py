"""Where the parts of a memory tape go: its clock, its phases, and a row for each activation."""

import math
from bisect import bisect_left
from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

import numpy as np

from minigrad.memory.tape import Lifetime, Tape, bytes_by_tick
from minigrad.viz.style import PALETTE


class Run(NamedTuple):
    """The ticks `start <= tick < stop`, all in one phase."""

    phase: str
    start: int
    stop: int


class Bar(NamedTuple):
    """An activation, and how many bytes up the panel its row begins."""

    life: Lifetime
    bottom: int


def runs(tape: Tape) -> list[Run]:
    """The tape cut wherever the phase changes."""
    found: list[Run] = []
    for phase, kernels in groupby(tape.kernels, key=lambda kernel: kernel.phase):
        start = found[-1].stop if found else 0
        found.append(Run(phase, start, start + len(list(kernels))))
    return found


def forward_pass(tape: Tape) -> float:
    """The forward work of one update, over all of its micro-batches."""
    phases = [run.phase for run in runs(tape)]
    updates = sum(pair == ("backward", "step") for pair in zip(phases, phases[1:]))
    return tape.work("forward") / max(1, updates) or max(1, sum(k.work for k in tape.kernels))


def clock(tape: Tape, unit: float) -> np.ndarray:
    """When each tick begins, and lastly when the tape ends, in `unit`s of work."""
    return np.cumsum([0.0, *(kernel.work for kernel in tape.kernels)]) / unit


def layer_of(life: Lifetime) -> str:
    """A buffer's kind, with the activations told apart by why they are alive."""
    if life.kind != "activation":
        return life.kind
    if life.holder.lower() == "checkpoint":  # the library's, or a Function of that name
        return "checkpoint"
    return "recomputed" if life.recomputed else "activation"


def stack(lives: list[Lifetime], ticks: int) -> dict[str, np.ndarray]:
    """The bytes alive at each tick, for each layer that has any, from the bottom up."""
    groups = {layer: [life for life in lives if layer_of(life) == layer] for layer in PALETTE}
    totals = {layer: bytes_by_tick(group, ticks) for layer, group in groups.items()}
    return {layer: total for layer, total in totals.items() if total.any()}


def tallest_ticks(times: np.ndarray, total: np.ndarray, columns: int) -> tuple[np.ndarray, ...]:
    """At most `columns` steps that hide no peak: when each begins, and its fullest tick."""
    column = (times[:-1] / (times[-1] or 1) * (columns - 1)).astype(int)
    starts = np.flatnonzero(np.diff(column, prepend=-1))
    stops = [*starts[1:], len(total)]
    return times[starts], np.array([a + total[a:b].argmax() for a, b in zip(starts, stops)])


def bars(tape: Tape, lives: list[Lifetime]) -> list[Bar]:
    """Give each activation a row, as tall as the largest that uses it.

    Each forward pass fills the rows upwards, in the order that it makes its values. A recomputed
    value goes back to a row that the same op filled: the nearest below where backward has got to.
    A value that is swapped in does the same, among the saved values of its size.
    """
    born, freed = defaultdict(list), defaultdict(list)
    for life in lives:
        if life.kind == "activation" and life.bytes:
            born[life.born].append(life)
    placed: list[tuple[Lifetime, int]] = []
    busy_until: list[int] = []  # for each row
    rows_of: dict[object, list[int]] = defaultdict(list)

    def place(life: Lifetime, row: int) -> None:
        if row == len(busy_until):
            busy_until.append(0)
        busy_until[row] = max(busy_until[row], life.freed)
        placed.append((life, row))
        if life.holder:  # when a later op lets go of a value, backward has yet to pass its maker
            by_later_op = not life.recomputed and life.op not in (life.holder, "swap_in")
            freed[life.freed].append(row + (by_later_op or layer_of(life) == "checkpoint"))

    next_row, reached = 0, math.inf
    for run in runs(tape):
        made = [life for tick in range(run.start, run.stop) for life in born.get(tick, ())]
        if run.phase in ("recompute", "swap"):
            below = reached
            for life in reversed(made):
                swapped = run.phase == "swap"
                rows = rows_of[life.bytes if swapped else (life.module, life.op, life.bytes)]
                row = _free_row(rows, below, busy_until, life.born)
                place(life, row)
                below = row
            continue
        for life in made:
            while next_row < len(busy_until) and busy_until[next_row] > life.born:
                next_row += 1
            rows_of[life.module, life.op, life.bytes].append(next_row)
            if life.holder:
                rows_of[life.bytes].append(next_row)
            place(life, next_row)
            next_row += 1
        if run.phase == "forward":
            reached = math.inf
        elif run.phase == "backward":
            passed = [row for tick in range(run.start, run.stop) for row in freed.get(tick + 1, ())]
            next_row, reached = 0, min([reached, *passed])

    heights = [0] * len(busy_until)
    for life, row in placed:
        heights[row] = max(heights[row], life.bytes)
    bottoms = np.cumsum([0, *heights], dtype=np.int64)
    return [Bar(life, int(bottoms[row])) for life, row in placed]


def _free_row(rows: list[int], below: float, busy_until: list[int], tick: int) -> int:
    """The nearest of `rows` under `below` that is free at `tick`; else one above, or a new one."""
    rows.sort()
    split = bisect_left(rows, below)
    for places in (range(split - 1, -1, -1), range(split, len(rows))):
        for place in places:
            if busy_until[rows[place]] <= tick:
                return rows[place]
    rows.append(len(busy_until))
    return len(busy_until)


def rectangle(left: float, right: float, bottom: float, top: float) -> list[tuple[float, float]]:
    """The corners, for a `PolyCollection`."""
    return [(left, bottom), (right, bottom), (right, top), (left, top)]
