"""Will it fit? Find the cheapest way to train that a card has room for."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from minigrad.backends.sizes import format_size, parse_size
from minigrad.memory.tape import Tape
from minigrad.pytorch.adapters import has_4_bits
from minigrad.pytorch.cards import GiB, find_card
from minigrad.pytorch.loops import Way, loop_for, trainer_for
from minigrad.pytorch.search import Search
from minigrad.pytorch.trials import Job, OptimizerMaker
from minigrad.pytorch.wording import CURES, parts_of_peak

PRECISIONS = "float32", "bfloat16", "float16"
BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm
FEWEST_FOR_BATCH_NORM = 8


@dataclass(frozen=True, repr=False)
class Advice:
    """What `advise` found. Print it. If nothing fits, it describes the way that came nearest.

    Attributes:
        micro_batch: the samples to run at once.
        saving: the `checkpoint`, `chunk_loss` and `chunk_mlp` to give `save_memory`, or None.
        max_recompute: the limit to give `sublinear`, or None if no plan is needed.
        k: the micro-batches in each update.
        precision: as it was given.
        tape: two updates, which reach the steady state. `tape.peak` is the advised peak.
        card: the card that was sized, in words.
        memory: the card's bytes.
        reserve: the bytes that it needs besides the peak, for what a tape cannot see.
        loop: the training loop, as Python, for your `model`, `loss_fn`, `optimizer` and `loader`.
        trainer: for a Hugging Face model, the same with `Trainer` in place of the loop.
        alternatives: if nothing fits, what some further changes would need, in words.
    """

    micro_batch: int
    saving: tuple[str | None, bool, bool] | None
    max_recompute: float | None
    k: int
    precision: str
    tape: Tape
    card: str
    memory: int
    reserve: int
    loop: str
    trainer: str = ""
    alternatives: tuple[str, ...] = ()

    @property
    def fits(self) -> bool:
        """Whether the peak and the reserve fit on the card."""
        return self.tape.peak + self.reserve <= self.memory

    @property
    def parts(self) -> dict[str, int]:
        """The bytes at the peak: "weights", "activations", "logits" and so on, largest first."""
        return parts_of_peak(self.tape)

    def __repr__(self) -> str:
        peak, parts = self.tape.peak, self.parts
        largest = next(iter(parts))
        way = Way(self.micro_batch, self.saving, self.max_recompute)
        lines = [
            f"{'It fits' if self.fits else 'Nothing fits. The nearest is'}: k = {self.k}, {way}.",
            f"The card, {self.card}, has {format_size(self.memory)}.",
            f"The peak is {format_size(peak)}, and {format_size(self.reserve)} is kept in reserve.",
            *(
                f"{format_size(nbytes):>12} {nbytes / peak:4.0%}  {name}"
                for name, nbytes in parts.items()
                if nbytes >= peak / 200
            ),
            textwrap.fill(f"To shrink the {largest.removeprefix('the ')}, {CURES[largest]}.", 88),
            "",
        ]
        if not self.fits:  # the largest part may not be the one that stands in the way
            return "\n".join([*lines[:-2], *(self.alternatives or lines[-2:])])
        trainer = ["", "Or, in place of the loop:", "", self.trainer] if self.trainer else []
        return "\n".join([*lines, self.loop, *trainer])


def advise(
    model: nn.Module,
    loss_fn: Callable[[nn.Module, Any], torch.Tensor],
    make_batch: Callable[[int], Any],
    *,
    batch: int,
    gpu: str | None = None,
    memory: float | str | None = None,
    optimizer: torch.optim.Optimizer | OptimizerMaker = torch.optim.AdamW,
    precision: str = "float32",
    reserve: float | str | None = None,
    min_micro_batch: int | None = None,
    progress: Callable[[str], object] | None = None,
) -> Advice:
    """Find the cheapest way to train a model on a card, from shapes alone. Nothing is changed.

    That is the largest micro-batch that divides `batch` and fits. If none does, it tries the
    settings of `save_memory` in order of cost, and then `sublinear`.

    Args:
        model: a real model, or one built under `shapes_only()` or on the meta device. It may have
            PEFT's adapters and bitsandbytes' 4-bit layers. It is sized in training mode.
        loss_fn: `loss_fn(model, micro_batch)` returns the mean loss. It gets a copy of the model.
        make_batch: `make_batch(n)` makes a micro-batch of n of your longest samples. Only its
            shapes matter.
        batch: the samples that you want in each update.
        gpu: the card's name, such as "T4" or "RTX 4090", or "cuda" for the one that is present.
        memory: the card's size, such as "16 GiB". Alone, it means the common card of that size
            with least room. With neither, the card is the one that is present.
        optimizer: an optimizer, or its class, or a function from parameters to one.
        precision: "float32", or "bfloat16" or "float16" for autocast.
        reserve: what to leave of `memory` for CUDA's context, workspaces and fragmentation. By
            default these are worked out, by the rules of PyTorch's allocator.
        min_micro_batch: by default 1, or 8 if the model has a BatchNorm. If you give it, the two
            lightest plans come before `save_memory`, except for a Hugging Face model.
        progress: a function, such as `print`, to be given a line about each trial.
    """
    job = Job(model, loss_fn, make_batch, batch, optimizer, precision, find_card(gpu, memory))
    return advice_from(search_for(job, memory, reserve, progress), min_micro_batch)


def search_for(job: Job, memory: Any, reserve: Any, progress: Any) -> Search:
    _check(job)
    reserve = None if reserve is None else parse_size(reserve)
    is_exact = memory is not None and reserve is not None
    nbytes = parse_size(memory) if is_exact else int(job.card.gib * GiB)
    search = Search(job, nbytes, reserve, progress or (lambda line: None))
    if search.room <= 0:
        raise ValueError(
            f"The reserve of {format_size(nbytes - search.room)} leaves nothing of "
            f'{format_size(nbytes)}. Give the memory with its unit, as in "16GiB", or a smaller '
            "reserve."
        )
    return search


def advice_from(
    search: Search, min_micro_batch: int | None = None, way: Way | None = None
) -> Advice:
    job, has_trainer = search.job, hasattr(search.job.model, "save_pretrained")
    has_batch_norm = any(isinstance(module, BATCH_NORMS) for module in job.model.modules())
    least = min_micro_batch or (FEWEST_FOR_BATCH_NORM if has_batch_norm else 1)
    _check_count("min_micro_batch", least)
    sizes = [n for n in range(min(least, job.batch), job.batch + 1) if job.batch % n == 0]
    way = way or search.cheapest(sizes, plans_first=bool(min_micro_batch) and not has_trainer)
    has_trainer &= way.max_recompute is None
    (need, tape), k = search.trial(way), job.batch // way.micro_batch
    card = f"taken to be {job.card.name} (compute capability {job.card.capability})"
    loop = loop_for(job.model, way, k, job.precision, job.count(way.micro_batch))
    trainer = trainer_for(job.model, way, k, job.precision) if has_trainer else ""
    others = () if search.fits(way) else tuple(search.alternatives(sizes[0]))
    reserve = need - tape.peak
    return Advice(*way, k, job.precision, tape, card, search.memory, reserve, loop, trainer, others)


def _check(job: Job) -> None:
    if not isinstance(job.model, nn.Module):
        raise TypeError(f"The model must be a `torch.nn.Module`, but is {type(job.model)}.")
    _check_count("batch", job.batch)
    if job.precision not in PRECISIONS:
        raise ValueError(f"Unknown precision {job.precision!r}. Use one of {PRECISIONS}.")
    weights = list(job.model.parameters())
    if not any(p.requires_grad for p in weights):
        raise ValueError("The model has nothing to train: no parameter requires a gradient.")
    if job.precision == "float16" and any(p.requires_grad and p.itemsize == 2 for p in weights):
        raise ValueError("A GradScaler cannot train 16-bit weights. Use float32 weights, or LoRA.")
    is_quantized = getattr(getattr(job.model, "config", None), "quantization_config", None)
    if is_quantized and not has_4_bits(job.model):
        raise ValueError("Of quantized weights, only bitsandbytes' 4-bit layers can be counted.")


def _check_count(name: str, count: Any) -> None:
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"{name} counts samples, so must be 1 or more, but got {count!r}.")
