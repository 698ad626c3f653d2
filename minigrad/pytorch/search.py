"""The search for the cheapest way to train: each trial is run once, and only if it can help."""

import math
import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from minigrad.backends.sizes import format_size
from minigrad.errors import GraphError
from minigrad.memory.tape import Tape
from minigrad.pytorch.adapters import adapted, has_4_bits, lora_options, nf4_options
from minigrad.pytorch.allocator import CUBLAS, reserved_by
from minigrad.pytorch.cards import CONTEXT
from minigrad.pytorch.copies import without_bytes
from minigrad.pytorch.loops import Way, generates
from minigrad.pytorch.saving import save_memory
from minigrad.pytorch.trials import Job
from minigrad.pytorch.wording import parts_of_peak

# The arguments of `save_memory`, and then the limits for `sublinear`, each in order of cost.
SAVINGS = (None, True, False), ("blocks", True, False), ("blocks", True, True), ("sqrt", True, True)
RECOMPUTE = 0.15, 0.35, 1.0


@dataclass(frozen=True)
class Search:
    """Trials of one job against the card's bytes. With a `reserve`, the allocator is left out."""

    job: Job
    memory: int
    reserve: int | None
    progress: Callable[[str], object]
    trials: dict[Way, tuple[int, Tape]] = field(default_factory=dict, init=False)

    @property
    def room(self) -> int:
        """The most that could ever be alive."""
        return self.memory - (CONTEXT + CUBLAS if self.reserve is None else self.reserve)

    def trial(self, way: Way) -> tuple[int, Tape]:
        """What the card must have, in the worst case, and the tape of that case."""
        if way not in self.trials:
            self.progress(f"Trying {way}")
            found = [(self.need_of(tape), tape) for tape in self.job.measure(way)]
            need, tape = self.trials[way] = max(found, key=lambda pair: pair[0])
            self.progress(f"  peak {format_size(tape.peak)}; the card needs {format_size(need)}")
        return self.trials[way]

    def need_of(self, tape: Tape) -> int:
        if self.reserve is not None:
            return tape.peak + self.reserve
        return reserved_by(tape, self.memory - CONTEXT) + CONTEXT

    def fits(self, way: Way) -> bool:
        try:
            return self.trial(way)[0] <= self.memory
        except GraphError:  # this method refuses the model, as a plan refuses checkpoints
            if way == Way(way.micro_batch):
                raise
            return False

    def cheapest(self, sizes: list[int], plans_first: bool = False) -> Way:
        """The way to train or, if nothing fits, the one that came nearest."""
        way = next(filter(self.fits, self.ways(sizes[0], plans_first)), None)
        if way is None:
            return min(self.trials, key=lambda way: self.trials[way][0])
        if way.max_recompute is not None or way.saving and way.saving[2]:
            return way  # these are slow to try, and were needed even for the smallest micro-batch
        larger = [way._replace(micro_batch=size) for size in sizes]
        return larger[bisect_left(larger, True, lo=1, key=lambda way: not self.fits(way)) - 1]

    def ways(self, size: int, plans_first: bool = False) -> Iterator[Way]:
        """The ways that might fit, the cheapest first."""
        yield Way(size)
        plain = self.trial(Way(size))[1]
        if floor_of(plain) > self.room or floor_of(plain) == plain.peak:
            return  # no method shrinks the weights, the gradients or the optimizer's state
        logits = parts_of_peak(plain).get("logits", 0)
        plans = [Way(size, None, limit) for limit in RECOMPUTE]
        if generates(self.job.model) or plain.start + logits > self.room:
            plans = []  # a plan is slow on a language model, and cannot split the logits
        yield from plans[:2] if plans_first else ()
        for saving in self.savings(plain):
            if saving[0] or saving[2] or plain.peak - logits <= self.room:
                yield Way(size, saving)
        yield from plans

    def savings(self, plain: Tape) -> list[Any]:
        """`SAVINGS`, less the settings that find nothing to treat in this model."""
        with torch.device("meta"):
            model = without_bytes(self.job.model)
        works = []
        for setting in ("blocks", False, False), (None, True, False), (None, False, True):
            works.append(False)
            with suppress(ValueError), warnings.catch_warnings(action="ignore"):
                works[-1] = save_memory(model, *setting) is model
        blocks, loss, mlp = works
        loss &= any(kernel.op == "log_softmax" for kernel in plain.kernels)
        kept = [(a if blocks else None, b and loss, c and mlp) for a, b, c in SAVINGS]
        return [saving for saving in dict.fromkeys(kept) if any(saving)]

    def alternatives(self, size: int) -> Iterator[str]:
        """Try ever larger changes to the job, until it fits."""
        for name, job in self._changes(self.trial(Way(size))[1]):
            self.progress(f"{name}:")
            if (floor := job.floor()) > self.room:
                yield f"{name}, it still needs {format_size(floor)} or more."
                continue
            search = replace(self, job=job)
            way = search.cheapest([size])
            need = format_size(search.trial(way)[0])
            if search.fits(way):
                yield f"{name}, it fits in {need}: {way}."
                return
            yield f"{name}, it still needs {need}."

    def _changes(self, plain: Tape) -> Iterator[tuple[str, Job]]:
        job, model, gradients = self.job, self.job.model, plain.peak_of("gradient")
        half = job.card.half if job.precision == "float32" else job.precision
        if floor_of(plain) > self.room and plain.peak_of("scratch") > gradients / 2:
            job = replace(job, one_at_a_time=True)
            yield "With the optimizer's `foreach=False`", job
        if job.precision != half and floor_of(plain) < plain.peak:
            job = replace(job, precision=half)
            yield f"Adding {half} autocast", job
        try:
            if plain.peak_of("optimizer") > max(gradients, floor_of(plain) / 20):
                from bitsandbytes.optim import AdamW8bit

                yield "Adding 8-bit Adam", replace(job, optimizer=AdamW8bit)
            if generates(model) and not has_4_bits(model):
                job = replace(job, precision=half, optimizer=torch.optim.AdamW)
                lora = partial(adapted, model, half, lora_options(model, 16))
                if not hasattr(model, "peft_config") or model.dtype == torch.float32:
                    yield f"With LoRA on {half} weights", replace(job, model=lora(None))
                yield "With QLoRA (nf4 weights)", replace(job, model=lora(nf4_options(half)))
        except ModuleNotFoundError as error:
            warnings.warn(f"Install {error.name} to size 8-bit Adam and LoRA too.", stacklevel=2)


def longest(search_at: Callable[[int], Search], most: int) -> tuple[int, Way | None]:
    """About the longest sequence that fits, and the way if it takes the thriftiest there is."""
    shortest = min(64, most)
    plain = search_at(shortest).trial(Way(1))[1]
    floor, way = floor_of(plain), Way(1, [None, *search_at(shortest).savings(plain)][-1])
    spare = search_at(shortest).room - floor
    fitting, failing, tokens = 0, math.inf, min(8192, most)
    while spare > 0 and 1.05 * fitting < tokens < failing:
        search = search_at(tokens)
        need, tape = search.trial(way)
        used: float = need - floor - (search.memory - search.room)
        if search.fits(way):  # the allocator keeps more than it must, while there is room
            fitting, used = tokens, min(used, 1.25 * (tape.peak - floor))
        else:
            failing, used = tokens, 1.02 * used
        guess = tokens * spare / max(used, 1)  # a trial is slow, so draw a line through this one
        if guess > 0.9 * failing > 0.9 * tokens or guess < fitting < tokens:
            guess = math.sqrt(fitting * failing)  # memory is not in proportion to the length
        tokens = min(max(int(guess) // 64 * 64, shortest), most)
    return fitting or shortest, way if 0 < fitting < most else None


def floor_of(tape: Tape) -> int:
    """The peak of the optimizer's step, which no micro-batch and no method can lower."""
    stepping = [kernel.phase == "step" for kernel in tape.kernels]
    return int(tape.live_bytes()[stepping].max(initial=tape.start))
