"""`save_memory`: find a model's blocks, its output layer and its MLPs, and treat each."""

import inspect
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import nn

from minigrad.pytorch import private
from minigrad.pytorch.checkpoints import Checkpointed, Treated, has_cache, warn
from minigrad.pytorch.chunks import ChunkedHead, ChunkedMLP

Model = TypeVar("Model", bound=nn.Module)
LISTS = nn.ModuleList | nn.ModuleDict | nn.Sequential
MLP_NAME = re.compile("mlp|ff[nw]|^ff|feed_?forward|dense.+dense|sequential", re.IGNORECASE)


def save_memory(
    model: Model,
    checkpoint: str | None = "blocks",
    chunk_loss: bool = True,
    chunk_mlp: bool = False,
) -> Model:
    """Make a model train in less memory, with the same gradients. It changes and returns `model`.

    It acts in training mode, with gradients on. Calling it again replaces the settings. It warns of
    any part that it cannot treat, and raises if it can treat none.

    Args:
        model: any module. Add adapters and resize the vocabulary first.
        checkpoint: "blocks" keeps only the input of each repeated block, and runs the block again
            in backward. "sqrt" keeps √n of those inputs, for one more forward pass. None is off.
        chunk_loss: whether cross-entropy computes the logits a few rows at a time.
        chunk_mlp: whether each block's MLP runs on a few tokens at a time.

    >>> import torch
    >>> from minigrad import pytorch as mgt
    >>> layers = [torch.nn.TransformerEncoderLayer(32, 2) for _ in range(8)]
    >>> model = torch.nn.Sequential(*layers)
    >>> def rise():
    ...     with mgt.MemoryTape(model) as tape:
    ...         model(torch.ones(16, 32, 32)).sum().backward()
    ...     return tape.rise
    >>> before = rise()
    >>> model = mgt.save_memory(model)
    >>> rise() < before / 4
    True
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"`save_memory` takes a `torch.nn.Module`, not a {type(model).__name__}.")
    if checkpoint not in ("blocks", "sqrt", None):
        raise ValueError(f'`checkpoint` must be "blocks", "sqrt" or None, not {checkpoint!r}.')
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise ValueError("The model has lazy layers. Run one batch before `save_memory`.")

    stacks = _stacks_in(model) or _stacks_in(model, containers=nn.Module)
    blocks = [block for stack in stacks for block in stack]
    heads = _heads_of(model, blocks) if chunk_loss else []
    mlps = [mlp for block in blocks for mlp in _mlps_in(block)] if chunk_mlp else []
    lacks = []
    if checkpoint and not blocks:
        lacks.append("no repeated blocks to checkpoint (make each group of layers a module)")
    if chunk_loss and not heads and (_lacks_a_head(model, blocks) or not (checkpoint and blocks)):
        lacks.append("no wide `nn.Linear` that makes logits, for `chunk_loss`")
    if chunk_mlp and not mlps:
        lacks.append("no MLP that is a module of its own, for `chunk_mlp`")
    if lacks:
        found = f"found in {type(model).__name__} {', and '.join(lacks)}."
        if not (checkpoint and blocks or heads or mlps):
            raise ValueError(f"`save_memory` {found} `mgt.sublinear` can plan any graph.")
        warn(found)

    for module in model.modules():  # undo an earlier call
        if isinstance(module.forward, Treated):
            module.forward.remove()
        private.remove_pre_hook(module, _build_no_cache)
    for head in heads:
        ChunkedHead(head)
    for mlp in dict.fromkeys(mlps):
        ChunkedMLP(mlp)
    if checkpoint and blocks:
        group = math.ceil(math.sqrt(max(map(len, stacks)))) if checkpoint == "sqrt" else 1
        for block in dict.fromkeys(blocks):
            Checkpointed(block, group)
        for module in _outside(model, blocks):
            if "use_cache" in inspect.signature(type(module).forward).parameters:
                module.register_forward_pre_hook(_build_no_cache, with_kwargs=True)
    return model


def _build_no_cache(module: nn.Module, args: tuple, kwargs: dict) -> Any:
    """By default a language model keeps every key and value, which only generation needs."""
    if module.training and torch.is_grad_enabled() and not has_cache((args, kwargs)):
        by_position = list(inspect.signature(type(module).forward).parameters)[1 : len(args) + 1]
        if kwargs.get("use_cache") is None and "use_cache" not in by_position:
            return args, kwargs | {"use_cache": False}


def _stacks_in(module: nn.Module, containers: Any = LISTS) -> list[list[nn.Module]]:
    """The lists of repeated blocks, such as an encoder's and a decoder's."""
    parts = [part for part in module.children() if _could_be_a_block(part)]
    counts = Counter(map(type, parts))
    repeated = [p for p in parts if counts[type(p)] > 1 or isinstance(module, nn.ModuleList)]
    stack, others = [], []
    for part in module.children():
        if isinstance(module, containers) and part in repeated and not _is_a_stage(part):
            stack.append(part)
        else:
            others += _stacks_in(part, containers)
    return [stack, *others] if stack else others


def _could_be_a_block(module: nn.Module) -> bool:
    is_callable = type(module).forward is not nn.Module.forward
    return is_callable and any(_matrices(part) for part in module.children())


def _is_a_stage(module: nn.Module) -> bool:
    """Whether it is little more than a list of blocks itself, as each of a ResNet's stages is."""
    stacks = [stack for stack in _stacks_in(module) if len(set(map(type, stack))) == 1]
    sizes = [_matrices(block) for stack in stacks for block in stack]
    return len(sizes) > 1 and min(sizes) > 1 and _matrices(module) - sum(sizes) <= 2


def _matrices(module: nn.Module) -> int:
    return sum(weight.ndim > 1 for weight in (*module.parameters(), *module.buffers()))


def _outside(module: nn.Module, blocks: list[nn.Module]) -> Iterator[nn.Module]:
    """A module and its parts, less these blocks and theirs."""
    if module not in blocks:
        yield module
        for part in module.children():
            yield from _outside(part, blocks)


def _heads_of(model: nn.Module, blocks: list[nn.Module]) -> list[nn.Linear]:
    """The layers that give a score to each word, or else the last layer if it widens."""
    parts = list(dict.fromkeys(_outside(model, blocks)))[1:]
    words = max((p.num_embeddings for p in parts if isinstance(p, nn.Embedding)), default=0)
    layers = [part for part in parts if isinstance(part, nn.Linear)]
    heads = [layer for layer in layers if layer.in_features != layer.out_features == words]
    return heads or [layer for layer in layers[-1:] if layer.out_features > layer.in_features]


def _lacks_a_head(model: nn.Module, blocks: list[nn.Module]) -> bool:
    """Whether it reads words, and has no layer that could score them or classify them."""
    kinds = {type(part) for part in _outside(model, blocks)}
    return nn.Embedding in kinds and not any(issubclass(kind, nn.Linear) for kind in kinds)


def _mlps_in(block: nn.Module) -> Iterator[nn.Module]:
    """The parts that are named as MLPs are. `ChunkedMLP` checks that they act as one."""
    for name, part in block.named_children():
        is_named = MLP_NAME.search(f"{name} {type(part).__name__}")
        if is_named and _could_be_a_block(part) and _matrices(part) > 1:
            yield part
        else:
            yield from _mlps_in(part)
