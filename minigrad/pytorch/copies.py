"""Copies with shapes and no bytes, so that a trial never touches what the reader has."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch import nn

from minigrad.errors import DeviceError
from minigrad.pytorch import private


def without_bytes(value: Any, twins: dict[int, Any] | None = None) -> Any:
    """A deep copy in which each tensor is a new, empty one. `twins` gets them, by the old ids."""
    weights = value.parameters() if isinstance(value, nn.Module) else []
    with ExitStack() as stack:
        for kind in {torch.Tensor, nn.Parameter, *map(type, weights)}:
            stack.enter_context(mock.patch.object(kind, "__deepcopy__", _twin_of))
        return copy.deepcopy(value, twins)


def _twin_of(x: Any, twins: dict[int, Any]) -> torch.Tensor:
    twin: Any = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype)
    twin.requires_grad = x.requires_grad
    if isinstance(x, nn.Parameter):
        twin = nn.Parameter(twin, x.requires_grad)
    if hasattr(x, "quant_state"):  # the scales of a 4-bit weight
        twin.quant_state = copy.deepcopy(x.quant_state, twins)
    return twin


def optimizer_for(model: nn.Module, optimizer: Any, twins: dict[int, Any]) -> Any:
    """A new optimizer like the reader's, for a copy of their model."""
    with private.without_modes():  # its constructor may compute a table
        if not isinstance(optimizer, torch.optim.Optimizer):
            return optimizer([p for p in model.parameters() if p.requires_grad])
        optimizer = getattr(optimizer, "optimizer", optimizer)  # Accelerate wraps the real one
        groups = optimizer.param_groups
        if not all(id(p) in twins for group in groups for p in group["params"]):
            raise ValueError("The optimizer holds a parameter that is not the model's.")
        twin = type(optimizer)(
            [g | {"params": [twins[id(p)] for p in g["params"]]} for g in groups]
        )
    twin.args = getattr(optimizer, "args", None)  # where bitsandbytes keeps the bits of its state
    return twin


def batch_of(size: int, make_batch: Callable[[int], Any]) -> Any:
    """`make_batch(size)`, under `shapes_only`, and checked to have that many samples."""
    batch, one = _make(size, make_batch), _make(1, make_batch)
    if isinstance(batch, Iterator | torch.utils.data.DataLoader):
        raise TypeError("`make_batch` must return one batch. Use `next(iter(loader))`.")
    ours, ones = dict(tensors_by_path(batch)), dict(tensors_by_path(one))
    has_grown = any(x.numel() >= size * ones.get(path, x).numel() > 0 for path, x in ours.items())
    has_rows = any(x.shape[:1] == (size,) for x in ours.values())
    if ours and not (has_grown or has_rows or len(ours) >= size * len(ones)):
        shapes = [tuple(x.shape) for x in ours.values()]
        raise ValueError(f"`make_batch({size})` must make {size} samples, but made {shapes}.")
    return without_bytes(batch)


def _make(size: int, make_batch: Callable[[int], Any]) -> Any:
    try:
        return make_batch(size)
    except DeviceError:  # it needs values, as a DataLoader does
        with private.without_modes(), torch.random.fork_rng(devices=[]):
            return make_batch(size)


def tensors_by_path(batch: Any, path: str = "batch") -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor in a batch, with the Python that reaches it, such as `batch["labels"]`."""
    if isinstance(batch, torch.Tensor):
        yield path, batch
    elif isinstance(batch, Mapping | list | tuple):
        for key, value in batch.items() if isinstance(batch, Mapping) else enumerate(batch):
            yield from tensors_by_path(value, f"{path}[{key!r}]")
