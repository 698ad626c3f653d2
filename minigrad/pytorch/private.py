"""Every private name of PyTorch's that this package uses. If a new release breaks it, look here."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from operator import attrgetter, methodcaller
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch.utils import _python_dispatch, _pytree

# While one is entered, PyTorch hands it every op, after autocast and autograd have acted.
DispatchMode = _python_dispatch.TorchDispatchMode
FakeTensor = fake_tensor.FakeTensor
FakeTensorMode = fake_tensor.FakeTensorMode
NEEDS_VALUES = fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException
REPLICATE = "_replicate_for_data_parallel"  # the method by which `nn.DataParallel` copies a module

without_modes = _python_dispatch._disable_current_modes
without_top_mode = _python_dispatch._pop_mode_temporarily
without_autocast = torch._C._DisableAutocast
temporary_library = torch.library._scoped_library
tree_leaves, tree_map_only = _pytree.tree_leaves, _pytree.tree_map_only
tree_flatten = _pytree.tree_flatten
without_subclasses = torch._C.DisableTorchFunctionSubclass
tensor_with_no_bytes = torch.Tensor._make_wrapper_subclass
fused_attention = torch.ops.aten._scaled_dot_product_efficient_attention
flash_attention = torch.ops.aten._scaled_dot_product_flash_attention
negative_view = torch._neg_view
running_node = torch._C._current_autograd_node
# Autograd numbers its nodes as it makes them, and backward runs the highest first.
next_node_number = torch._C._autograd._get_sequence_nr
node_number = methodcaller("_sequence_nr")
gradient_slots = attrgetter("_input_metadata")  # the shape and dtype of each that a node takes
class_weights = attrgetter("_raw_saved_weight.data")  # of a cross-entropy's node, or None
schema = attrgetter("_schema")
GROUPED_MM = torch.ops.aten._grouped_mm.default
READ_DEVICE = torch.ops.prim.device.default
READ_NUMBER = torch.ops.aten._local_scalar_dense.default  # what `.item()` runs


def active_fake_mode() -> Any:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)


@contextmanager
def fake_tensors_quietly() -> Iterator[None]:
    """Make fake tensors, and do not log a traceback for each op that cannot run on them."""
    was_disabled, fake_tensor.log.disabled = fake_tensor.log.disabled, True
    mode = active_fake_mode() or FakeTensorMode(allow_non_fake_inputs=True)
    try:
        with without_modes(), mode:
            yield
    finally:
        fake_tensor.log.disabled = was_disabled


def active_pack_hook() -> Any:
    """The function that autograd now gives each tensor that it stores."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return hooks and hooks[0]


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def stored_by(node: Any) -> Iterator[torch.Tensor]:
    """The tensors that a node stores. Unlike `node._saved_x`, this starts no recomputation."""
    node_type: type = type(node)
    for name in _stored_names(node_type):
        try:
            slots = getattr(node, name)
        except RuntimeError:  # backward has already freed them
            return
        for slot in slots if isinstance(slots, tuple) else [slots]:
            if slot is not None and isinstance(slot.data, torch.Tensor):
                yield slot.data


def labels_of(node: Any) -> tuple[torch.Tensor | None, int]:
    """The labels that a cross-entropy's node stores, and its `ignore_index`."""
    labels = (x for x in stored_by(node) if x.dtype == torch.long)
    return next(labels, None), (node._saved_ignore_index + 2**63) % 2**64 - 2**63


@cache
def _stored_names(node_type: type) -> list[str]:
    return [name for name in dir(node_type) if name.startswith("_raw_saved_")]


def is_in_use(storage: torch.UntypedStorage) -> bool:
    """Whether any tensor still points at this storage."""
    return torch._C._storage_Use_Count(storage._cdata) > 1


def tensor_on(storage: Any, dtype: torch.dtype, device: torch.device, layout: Any) -> torch.Tensor:
    """A tensor with this offset, shape and strides. No dispatch mode hears of it."""
    with torch._C._DisableTorchDispatch():
        x = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *layout)
    is_fake = x.is_meta and device.type != "meta"
    return FakeTensor(active_fake_mode(), x, device) if is_fake else x


def version(tensor: torch.Tensor) -> int:
    """How often a tensor, or a view of it, has been changed in place."""
    return 0 if tensor.is_inference() else tensor._version


def sparse_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    return [tensor._indices(), tensor._values()]


def has_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


def remove_pre_hook(module: torch.nn.Module, hook: Any) -> None:
    for key in [key for key, other in module._forward_pre_hooks.items() if other is hook]:
        del module._forward_pre_hooks[key], module._forward_pre_hooks_with_kwargs[key]
