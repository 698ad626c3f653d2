"""Will it fit? Find the cheapest micro-batch and plan that a card has room for."""

import textwrap
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from minigrad.backends.sizes import format_size, parse_size
from minigrad.memory.tape import Tape
from minigrad.pytorch.trials import Job, OptimizerMaker, floor_of
from minigrad.pytorch.wording import CURES, loop_for, parts_of_peak

PRECISIONS = "float32", "bfloat16", "float16"
RECOMPUTE = 0.15, 0.35, 1.0  # the plans to choose from, in extra forward passes
BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm
FEWEST_FOR_BATCH_NORM = 8


@dataclass(frozen=True, repr=False)
class Advice:
    """What `advise` found. Print it. If nothing fits, it describes the smallest way that it tried.

    Attributes:
        micro_batch: the samples to run at once.
        k: the micro-batches in each update.
        max_recompute: the limit to give `sublinear`, or None if no plan is needed.
        precision: as it was given.
        tape: one update in the steady state. `tape.peak` is the advised peak.
        memory: the card's bytes.
        reserve: the bytes left free for what a tape cannot see.
        alternatives: if nothing fits, what some further changes would need, in words.
    """

    micro_batch: int
    k: int
    max_recompute: float | None
    precision: str
    tape: Tape
    memory: int
    reserve: int
    alternatives: tuple[str, ...] = ()

    @property
    def fits(self) -> bool:
        """Whether the peak and the reserve fit on the card."""
        return self.tape.peak + self.reserve <= self.memory

    @property
    def parts(self) -> dict[str, int]:
        """The bytes at the peak: "weights", "activations", "logits" and so on, largest first."""
        return parts_of_peak(self.tape)

    @property
    def loop(self) -> str:
        """The training loop, as Python, for your `model`, `loss_fn`, `optimizer` and `loader`."""
        return loop_for(self.micro_batch, self.k, self.max_recompute, self.precision)

    def __repr__(self) -> str:
        peak, parts = self.tape.peak, self.parts
        largest = next(iter(parts))
        lines = [
            f"{'It fits' if self.fits else 'Nothing fits, not even'}: "
            f"{_describe(self.micro_batch, self.max_recompute)}, k = {self.k}.",
            f"The peak is {format_size(peak)}. The card has {format_size(self.memory)}, "
            f"of which {format_size(self.reserve)} is kept in reserve.",
            *(
                f"{format_size(nbytes):>12} {nbytes / peak:4.0%}  {name}"
                for name, nbytes in parts.items()
                if nbytes >= peak / 200
            ),
            textwrap.fill(f"To shrink the {largest.removeprefix('the ')}, {CURES[largest]}.", 88),
            "",
        ]
        if self.fits:
            return "\n".join([*lines, self.loop])
        card = f"A card with {format_size(peak)} free, after its reserve, would do."
        return "\n".join([*lines, card, *self.alternatives])


def advise(
    model: nn.Module,
    loss_fn: Callable[[nn.Module, Any], torch.Tensor],
    make_batch: Callable[[int], Any],
    *,
    memory: float | str,
    batch: int,
    optimizer: torch.optim.Optimizer | OptimizerMaker = torch.optim.AdamW,
    precision: str = "float32",
    reserve: float | str | None = None,
    min_micro_batch: int | None = None,
    progress: Callable[[str], object] | None = None,
) -> Advice:
    """Find the cheapest way to train a model on a card, from shapes alone. Nothing is changed.

    That is the largest micro-batch that divides `batch` and fits with no plan. If none does, it is
    the smallest micro-batch, with the least recomputation that fits.

    Args:
        model: a real model, or one built under `shapes_only()` or on the meta device.
        loss_fn: `loss_fn(model, micro_batch)` returns the loss. It is given a copy of the model.
        make_batch: `make_batch(n)` makes a micro-batch of n samples. Only its shapes matter.
        memory: the card's size, such as "16 GiB".
        batch: the samples that you want in each update.
        optimizer: an optimizer, or its class, or a function from parameters to one.
        precision: "float32", or "bfloat16" or "float16" for autocast.
        reserve: what to leave for CUDA's context, workspaces and fragmentation. By default it is a
            tenth of the card, and at least 1 GiB.
        min_micro_batch: by default 1, or 8 if the model trains a BatchNorm.
        progress: a function, such as `print`, to be given a line about each trial.
    """
    _check(model, batch, precision, min_micro_batch)
    memory = parse_size(memory)
    reserve = max(memory // 10, 2**30) if reserve is None else parse_size(reserve)
    if reserve >= memory:
        raise ValueError(
            f"The reserve of {format_size(reserve)} leaves nothing of {format_size(memory)}. Give "
            'the memory with its unit, as in "16GiB", or a smaller reserve.'
        )
    if min_micro_batch is None:
        has_batch_norm = any(isinstance(m, BATCH_NORMS) and m.training for m in model.modules())
        min_micro_batch = FEWEST_FOR_BATCH_NORM if has_batch_norm else 1
    sizes = [n for n in range(min(min_micro_batch, batch), batch + 1) if batch % n == 0]

    job = Job(model, loss_fn, make_batch, batch, optimizer, precision)
    search = _Search(job, memory - reserve, progress or (lambda line: None))
    micro_batch, recompute = search.cheapest(sizes)
    tape = search.tape(micro_batch, recompute)
    alternatives = () if tape.peak <= search.room else tuple(search.alternatives(micro_batch))
    k = batch // micro_batch
    return Advice(micro_batch, k, recompute, precision, tape, memory, reserve, alternatives)


class _Search:
    """Trials of one job against the room on the card. Each is run once."""

    def __init__(self, job: Job, room: int, progress: Callable[[str], object]) -> None:
        self.job, self.room, self.progress = job, room, progress
        self.tapes: dict[tuple[int, float | None], Tape] = {}

    def tape(self, size: int, recompute: float | None = None) -> Tape:
        if (size, recompute) not in self.tapes:
            self.progress(f"Trying {_describe(size, recompute)}")
            self.tapes[size, recompute] = self.job.measure(size, recompute)
            self.progress(f"  peak {format_size(self.tapes[size, recompute].peak)}")
        return self.tapes[size, recompute]

    def fits(self, size: int, recompute: float | None = None) -> bool:
        return self.tape(size, recompute).peak <= self.room

    def cheapest(self, sizes: list[int]) -> tuple[int, float | None]:
        """The micro-batch and the plan to use or, if nothing fits, those that come nearest."""
        least = sizes[0]
        if self.fits(least):
            too_large = bisect_left(sizes, True, lo=1, key=lambda size: not self.fits(size))
            return sizes[too_large - 1], None
        plain = self.tape(least)
        if floor_of(plain) == plain.peak:
            return least, None
        if floor_of(plain) > self.room:
            return least, RECOMPUTE[-1]
        enough = bisect_left(RECOMPUTE, True, key=lambda recompute: self.fits(least, recompute))
        return least, RECOMPUTE[min(enough, len(RECOMPUTE) - 1)]

    def alternatives(self, size: int) -> Iterator[str]:
        """Make one change after another, until the job fits."""
        job, plain = self.job, self.tape(size)
        changes: dict[str, dict[str, Any]] = {}
        if floor_of(plain) > self.room and plain.peak_of("scratch"):
            changes["the optimizer's `foreach=False`"] = {"one_at_a_time": True}
        if job.precision == "float32" and floor_of(plain) < plain.peak:
            changes["bfloat16 autocast"] = {"precision": "bfloat16"}
        if plain.peak_of("optimizer"):
            changes["plain SGD, which has no state"] = {"optimizer": torch.optim.SGD}
        for number, (name, change) in enumerate(changes.items()):
            self.progress(f"With {name}:")
            job = replace(job, **change)
            search = _Search(job, self.room, self.progress)
            start = f"{'Adding' if number else 'With'} {name}, it"
            if (floor := floor_of(search.tape(size))) > self.room:
                yield f"{start} still needs {format_size(floor)} or more."
                continue
            choice = search.cheapest([size])
            peak = format_size(search.tape(*choice).peak)
            if search.fits(*choice):
                yield f"{start} fits in {peak}: {_describe(*choice)}."
                return
            yield f"{start} still needs {peak}."


def _describe(size: int, recompute: float | None) -> str:
    plan = "no plan" if recompute is None else f"a plan with max_recompute={recompute}"
    return f"micro-batch {size}, {plan}"


def _check(model: Any, batch: Any, precision: Any, min_micro_batch: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"The model must be a `torch.nn.Module`, but is {type(model)}.")
    if not any(p.requires_grad for p in model.parameters()):
        raise ValueError("The model has nothing to train: no parameter requires a gradient.")
    for name, count in ("batch", batch), ("min_micro_batch", min_micro_batch or 1):
        if not isinstance(count, int) or count < 1:
            raise ValueError(f"{name} counts samples, so must be 1 or more, but got {count!r}.")
    if precision not in PRECISIONS:
        raise ValueError(f"Unknown precision {precision!r}. Use one of {', '.join(PRECISIONS)}.")
