"""`shapes_only`: tensors with shapes and no bytes, which take the paths that a GPU would take."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from minigrad.errors import DeviceError
from minigrad.pytorch import ops, private

aten = ops.aten
# Autocast runs these in float32 on a GPU, and leaves them in 16 bits on a CPU.
FLOAT32_ON_A_GPU = (
    "cumsum exp expm1 group_norm layer_norm log log1p log_softmax.int logsumexp pow.Tensor_Scalar "
    "reciprocal rsqrt softmax.int softplus sum sum.dim_IntList"
)


@contextmanager
def shapes_only() -> Iterator[None]:
    """Make PyTorch's tensors without their bytes, so that a model of any size can be measured.

    Build the model inside the block, and leave it on the CPU. Dropout, attention, autocast and the
    optimizers use the memory that they would on a GPU. No value can be read, as by `.item()`.

    >>> import torch
    >>> from minigrad import pytorch as mgt
    >>> with mgt.shapes_only(), mgt.MemoryTape() as tape:
    ...     terabyte = torch.ones(2**38)
    >>> mg.format_size(tape.peak)
    '1.00 TiB'
    """
    if private.active_fake_mode():
        yield
        return
    with ExitStack() as stack:
        library = stack.enter_context(private.temporary_library("aten", "IMPL"))
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns that a kernel is replaced
            library.impl("dropout", _dropout, "AutogradCPU")
            library.impl("scaled_dot_product_attention", _attention, "AutogradCPU")
            for name in FLOAT32_ON_A_GPU.split():
                library.impl(name, partial(_in_float32, name), "AutocastCPU")
        _take_texts_as_unpacked(stack)
        stack.enter_context(register_optimizer_step_pre_hook(_MODE.before_step))
        stack.enter_context(register_optimizer_step_post_hook(_MODE.after_step))
        stack.callback(_MODE.after_step)
        stack.enter_context(_MODE)
        yield


def _take_texts_as_unpacked(stack: ExitStack) -> None:
    """Tell `transformers` that each row is one text, which it cannot check with no values.

    It would otherwise make a mask, and so choose another attention kernel than on real tensors.
    For grouped heads in float32, that one needs far less memory than the real one.
    """
    if "transformers" in sys.modules:
        check = "transformers.masking_utils.find_packed_sequence_indices"
        with suppress(ImportError, AttributeError):  # a version with no such check
            stack.enter_context(mock.patch(check, lambda position_ids: None))


class _NoBytes(private.FakeTensorMode):
    """PyTorch's fake tensors, with errors that name the fix."""

    def __init__(self) -> None:
        super().__init__(allow_non_fake_inputs=True)
        self.stepping = False
        self.changed_groups: list[dict] = []

    def before_step(self, optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
        """On a GPU an optimizer updates all parameters at once, with temporaries for them all."""
        self.stepping = True
        for group in optimizer.param_groups:
            if group.get("foreach", False) is None and not group.get("fused"):
                group["foreach"] = True
                self.changed_groups.append(group)

    def after_step(self, *arguments: Any) -> None:
        self.stepping = False
        while self.changed_groups:
            self.changed_groups.pop()["foreach"] = None

    def dispatch(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is private.READ_NUMBER and self.stepping:
            return 0.5  # an optimizer reads numbers, such as its step, on which no size depends
        if any(_is_real_parameter(tensor) for tensor in ops.tensors_in(args)):
            raise DeviceError(
                "A real parameter was used under `shapes_only()`, where it would get a gradient "
                "with no values. Build the model inside the `with` block. With `advise`, "
                "let the loss use the model that it is given."
            )
        device = (kwargs or {}).get("device")
        if device is not None and device.type not in ("cpu", "meta"):
            raise DeviceError(
                f'Under `shapes_only()`, leave tensors on the CPU, and not on "{device}". They are '
                "counted as on a GPU."
            )
        if op is private.GROUPED_MM and args[0].dtype != torch.bfloat16:
            # A mixture of experts uses it in any dtype, but its rule for shapes knows only one.
            with self:
                result = op(args[0].bfloat16(), args[1].bfloat16(), *args[2:], **(kwargs or {}))
                return result.to(args[0].dtype)
        try:
            return super().dispatch(op, types, args, kwargs or {})
        except private.NEEDS_VALUES:
            raise DeviceError(
                f"Under `shapes_only()` a tensor has no values, but {ops.name_of(op)} needs them. "
                "Leave out `.item()`, `if tensor:`, a `GradScaler` and indexing by a mask, or "
                "record real tensors at a small batch."
            ) from None


_MODE = _NoBytes()  # one for all blocks, so that a model built in one can be used in the next


def _is_real_parameter(tensor: torch.Tensor) -> bool:
    return type(tensor) is torch.nn.Parameter and tensor.requires_grad and not tensor.is_meta


def _dropout(x: torch.Tensor, p: float, train: bool) -> torch.Tensor:
    """A GPU stores a mask of bytes, where a CPU stores one of floats."""
    return torch.native_dropout(x, p, True)[0] if train and p > 0 else x


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> torch.Tensor:
    """A GPU's fused kernels never store the tokens x tokens table, even with dropout."""
    grouped = query.ndim == 4 and query.shape[1] != key.shape[1]
    is_half = query.dtype in (torch.float16, torch.bfloat16)
    # Fewer heads of keys than of queries need the flash kernel, which takes 16 bits and no mask.
    can_fuse = (is_half and attn_mask is None) if grouped else query.dtype != torch.float64
    if query.ndim != 4 or not can_fuse:
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            plain = aten.scaled_dot_product_attention.default.decompose
            return plain(query, key, value, attn_mask, dropout_p, is_causal, **options)
    if grouped:
        return private.flash_attention(query, key, value, dropout_p, is_causal)[0]
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, query.new_zeros(()), -torch.inf)
        attn_mask = attn_mask.expand(*query.shape[:3], key.shape[2])
    return private.fused_attention(query, key, value, attn_mask, True, dropout_p, is_causal)[0]


def _in_float32(name: str, *args: Any, **kwargs: Any) -> Any:
    def widen(x: torch.Tensor) -> torch.Tensor:
        return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x

    with private.without_autocast():
        op = getattr(aten, name.partition(".")[0])
        return op(*private.tree_map_only(torch.Tensor, widen, args), **kwargs)
