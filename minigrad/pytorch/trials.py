"""One way to train, tried on a copy of the model that has shapes and no bytes."""

import random
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from minigrad.memory.tape import Tape
from minigrad.pytorch.cards import Card
from minigrad.pytorch.copies import batch_of, optimizer_for, tensors_by_path, without_bytes
from minigrad.pytorch.loops import Way, count_for
from minigrad.pytorch.planning import sublinear
from minigrad.pytorch.saving import save_memory
from minigrad.pytorch.shapes import shapes_only
from minigrad.pytorch.tape import MemoryTape

OptimizerMaker = Callable[[list[nn.Parameter]], torch.optim.Optimizer]
# What values decide, so that a trial cannot know it. Each case that matters gets a tape.
CASES = (), ("no mask",), ("low draws",), ("no mask", "low draws")
LOW, HIGH = 1, 0x12DD9BB3  # fill a Mersenne Twister with one, and it draws nearly 0, or nearly 1


@dataclass(frozen=True)
class Job:
    """What the reader wants to train. The fields are `advise`'s arguments."""

    model: nn.Module
    loss_fn: Callable[[nn.Module, Any], torch.Tensor]
    make_batch: Callable[[int], Any]
    batch: int
    optimizer: torch.optim.Optimizer | OptimizerMaker
    precision: str
    card: Card
    one_at_a_time: bool = False  # whether to set the optimizer's `foreach=False`

    def measure(self, way: Way) -> list[Tape]:
        """Two updates, in each of the cases that could differ."""
        tapes, matters = [], set[str]()
        k = self.batch // way.micro_batch
        with shapes_only(self.card), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
            batch = batch_of(way.micro_batch, self.make_batch)
            is_packed = any("position_ids" in path for path, _ in tensors_by_path(batch))
            for case in filter(matters.issuperset, CASES):
                with _supposing(case, matters, is_packed):
                    first = self._first_update(way, batch, k)
                tapes.append(two_updates(first, k > 1 and way.max_recompute is None))
        if not any(tape.peak_of("gradient") for tape in tapes):
            raise ValueError("The loss must depend on the model that `loss_fn` is given.")
        return tapes

    def count(self, size: int) -> str:
        """The body of the loop's `count`. A chunked loss would hide its labels, so turn it off."""
        with shapes_only(self.card), torch.enable_grad(), _supposing((), set(), False):
            model = save_memory(without_bytes(self.model).train(), None, False)
            batch = batch_of(size, self.make_batch)
            with self._autocast(), warnings.catch_warnings(action="ignore"):
                return count_for(model, batch, self.loss_fn(model, batch))

    def floor(self) -> int:
        """The peak of the optimizer's step alone, which is quick to find."""
        with shapes_only(self.card):
            model, optimizer = self._copies()
            for p in model.parameters():
                p.grad = torch.empty_like(p) if p.requires_grad else None
            with MemoryTape(model, optimizer) as tape:
                optimizer.step()
        return tape.peak

    def _first_update(self, way: Way, batch: Any, k: int) -> Tape:
        """One micro-batch and a step. But a second micro-batch has a plan of its own, so run it."""
        model, optimizer = self._copies()
        loss_fn, passes = partial(self.loss_fn, model), 1
        if way.saving:
            save_memory(model, *way.saving)
        if way.max_recompute is not None:
            loss_fn, passes = sublinear(loss_fn, max_recompute=way.max_recompute), min(k, 2)
            for _ in range(passes):
                self._backward(loss_fn, batch)
            model.zero_grad()
        with MemoryTape(model, optimizer) as tape:
            batch = without_bytes(batch)
            nbytes = sum(x.nbytes for _, x in tensors_by_path(batch))
            _rest_of_the_window = torch.empty((k - 1) * nbytes, dtype=torch.uint8)
            for _ in range(passes):
                self._backward(loss_fn, batch)
            optimizer.step()
        return tape

    def _backward(self, loss_fn: Callable, batch: Any) -> None:
        with self._autocast():
            loss = loss_fn(batch)
        if not (isinstance(loss, torch.Tensor) and loss.numel() == 1):
            raise ValueError("`loss_fn` must return the loss: a tensor of one number.")
        if loss.requires_grad:  # or else every layer was skipped
            loss.backward()

    def _autocast(self) -> torch.autocast:
        return torch.autocast("cpu", getattr(torch, self.precision), self.precision != "float32")

    def _copies(self) -> tuple[nn.Module, torch.optim.Optimizer]:
        twins: dict[int, Any] = {}
        model = without_bytes(self.model, twins).train()
        optimizer = optimizer_for(model, self.optimizer, twins)
        for group in optimizer.param_groups if self.one_at_a_time else ():
            group["foreach"] = False
        return model, optimizer


@contextmanager
def _supposing(case: tuple[str, ...], matters: set[str], is_packed: bool) -> Iterator[None]:
    """Make a case true, and add to `matters` the others that would change the run.

    A model may skip layers at random. And `transformers` drops the mask of a batch with no padding,
    or shorter than a sliding window. That changes the attention kernel, for better or for worse.
    """

    def make_mask(usual: Callable, **options: Any) -> Any:
        if is_packed or options.get("attention_mask") is not None or options.get("local_size"):
            matters.add("no mask")
            if "no mask" in case:
                options |= {"attention_mask": None, "local_size": None}
            else:
                options["allow_is_causal_skip"] = False
        return usual(**options)

    with ExitStack() as stack:
        if masking := sys.modules.get("transformers.masking_utils"):
            masks = masking.ALL_MASK_ATTENTION_FUNCTIONS
            masks["sdpa"] = partial(make_mask, masks["sdpa"])
            stack.callback(masks.__delitem__, "sdpa")
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        words = (LOW if "low draws" in case else HIGH,) * 624
        random.setstate((3, (*words, 0), None))
        np.random.set_state(("MT19937", np.array(words), 0, 0, 0.0))
        yield
        if random.getstate()[1][-1] or np.random.get_state(legacy=False)["state"]["pos"]:
            matters.add("low draws")


def two_updates(first: Tape, accumulates: bool) -> Tape:
    """A run up to its steady state, pieced together from its first micro-batch and step.

    A later micro-batch is like the first, but that a new gradient is added to the old and freed.
    A later step is like the first, but that the optimizer's state is there already.
    """
    ticks, lifetimes = len(first.kernels), first.lifetimes
    step = next((i for i, kernel in enumerate(first.kernels) if kernel.phase == "step"), ticks)
    update = [(1, step)] * (1 + accumulates) + [(step, ticks)]
    length = sum(stop - start for start, stop in update)
    kernels, forever = [first.kernels[0]], 1 + 2 * length
    lives = [
        life._replace(kind="parameter" if life.kind == "input" else life.kind, freed=forever)
        for life in lifetimes
        if life.born == 0
    ]
    for number, (start, stop) in enumerate(2 * update):
        shift, is_first_pass = len(kernels) - start, number % len(update) == 0
        for life in (life for life in lifetimes if start <= life.born < stop):
            born, freed = life.born + shift, min(life.freed, stop) + shift
            if life.kind == "gradient":
                freed = len(kernels) + length if is_first_pass else born + 2
            elif life.freed == ticks and life.kind != "scratch":  # it is made once, and stays
                if (start, stop) in update[:number]:
                    continue
                freed = forever
            lives.append(life._replace(born=born, freed=min(freed, forever)))
        kernels += first.kernels[start:stop]
    return Tape(kernels, lives)
