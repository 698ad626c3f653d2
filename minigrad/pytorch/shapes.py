"""`shapes_only`: tensors with shapes and no bytes, which take the paths that a GPU would take."""

import math
import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.nn import functional as F
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from minigrad.errors import DeviceError
from minigrad.pytorch import ops, private
from minigrad.pytorch.cards import Card, find_card

aten = ops.aten
CPU, META = torch.device("cpu"), torch.device("meta")
HALVES = torch.float16, torch.bfloat16
# Autocast runs these in float32 on a GPU (`ATen/autocast_mode.h`), and leaves them be on a CPU.
FLOAT32_ON_A_GPU = """
    acos asin cosh cosine_similarity cumprod cumsum erfinv exp expm1 group_norm layer_norm
    linalg_vector_norm log log10 log1p log2 log_softmax.int logsumexp native_layer_norm
    norm.ScalarOpt_dim pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor reciprocal renorm rms_norm
    rsqrt sinh softmax.int softplus sum sum.dim_IntList tan upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    _upsample_bilinear2d_aa _upsample_bicubic2d_aa _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d
"""
# `transformers` chooses its attention by the host's accelerator, which is not the card that we
# mean. And with no values it cannot see that each row is one text, so it would make a mask.
IN_TRANSFORMERS = {
    "integrations.sdpa_attention._is_torch_mps_available": False,
    "integrations.sdpa_attention._is_torch_xpu_available": False,
    "masking_utils._is_torch_xpu_available": False,
    "masking_utils.find_packed_sequence_indices": lambda position_ids: None,
}


@contextmanager
def shapes_only(gpu: str | Card | None = None) -> Iterator[None]:
    """Make PyTorch's tensors without their bytes, so that a model of any size can be measured.

    Build the model inside the block, and leave it on the CPU. Dropout, attention, autocast and the
    optimizers use the memory that they would on a GPU. No value can be read, as by `.item()`.

    Args:
        gpu: the card whose attention kernels to use, such as "T4", or "cuda" for the one that is
            present. By default it is an A100, or that of an enclosing block.

    >>> import torch
    >>> from minigrad import pytorch as mgt
    >>> with mgt.shapes_only(), mgt.MemoryTape() as tape:
    ...     terabyte = torch.ones(2**38)
    >>> mg.format_size(tape.peak)
    '1.00 TiB'
    """
    with ExitStack() as stack:
        if gpu is not None:
            card = gpu if isinstance(gpu, Card) else find_card(gpu)
            stack.enter_context(mock.patch.object(_MODE, "capability", card.capability))
        if not private.active_fake_mode():
            _act_as_a_gpu(stack)
        yield


def _act_as_a_gpu(stack: ExitStack) -> None:
    library = stack.enter_context(private.temporary_library("aten", "IMPL"))
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns that a kernel is replaced
        library.impl("dropout", _dropout, "AutogradCPU")
        library.impl("scaled_dot_product_attention", _attention, "AutogradCPU")
        for name in FLOAT32_ON_A_GPU.split():
            library.impl(name, partial(_in_float32, name), "AutocastCPU")
    for name, value in IN_TRANSFORMERS.items() if "transformers" in sys.modules else ():
        with suppress(ImportError, AttributeError):  # a version with no such name
            stack.enter_context(mock.patch(f"transformers.{name}", value))
    # `module.to(dtype)` swaps each fake parameter for a new one, which PyTorch then refuses.
    stack.enter_context(mock.patch("torch.utils.swap_tensors", lambda a, b: setattr(a, "data", b)))
    stack.enter_context(register_optimizer_step_pre_hook(_MODE.before_step))
    stack.enter_context(register_optimizer_step_post_hook(_MODE.after_step))
    stack.callback(_MODE.after_step)
    stack.enter_context(_MODE)


class _NoBytes(private.FakeTensorMode):
    """PyTorch's fake tensors, with errors that name the fix."""

    def __init__(self) -> None:
        super().__init__(allow_non_fake_inputs=True)
        self.capability = 8.0
        self.results: dict[tuple, tuple] = {}
        self.stepping = False
        self.changed_groups: list[dict] = []

    def __deepcopy__(self, memo: dict) -> "_NoBytes":
        return self  # a copied tensor would bring a copy of the mode, whose pointers crash Python

    def before_step(self, optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
        """On a GPU an optimizer updates all parameters at once, with temporaries for them all."""
        self.stepping = True
        may_group = not isinstance(optimizer, torch.optim.Adafactor)
        for group in optimizer.param_groups:
            if may_group and group.get("foreach", False) is None and not group.get("fused"):
                group["foreach"] = True
                self.changed_groups.append(group)

    def after_step(self, *arguments: Any) -> None:
        self.stepping = False
        while self.changed_groups:
            self.changed_groups.pop()["foreach"] = None

    def dispatch(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Layers repeat, so remember each result's layout. PyTorch's own cache is much slower."""
        if op is private.READ_DEVICE:
            return META if self.in_kernel_invocation else args[0].fake_device
        kwargs = kwargs or {}
        inputs = list(ops.tensors_in((args, tuple(kwargs.values()))))
        if private.schema(op).is_mutable or not all(map(_is_plain, inputs)):
            return self.run(op, types, args, kwargs)
        key = op, _layouts((args, tuple(kwargs.items()))), torch.get_default_dtype()
        if key in self.results:
            nbytes, dtype, *layout = self.results[key]
            is_view = nbytes is None
            storage = (
                inputs[0].untyped_storage()
                if is_view
                else torch.UntypedStorage(nbytes, device="meta")
            )
            return private.FakeTensor(self, private.tensor_on(storage, dtype, META, layout), CPU)
        x = self.run(op, types, args, kwargs)
        if _is_plain(x):
            is_view = bool(inputs) and x.untyped_storage() is inputs[0].untyped_storage()
            nbytes = None if is_view else x.untyped_storage().nbytes()
            self.results[key] = nbytes, x.dtype, x.storage_offset(), x.shape, x.stride()
        return x

    def run(self, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if op is private.READ_NUMBER and self.stepping:
            return 0.5  # an optimizer reads numbers, such as its step, on which no size depends
        if op is aten.rand.default and math.prod(args[0]) == 1:  # it may decide to skip a layer
            op, args, kwargs = aten.lift_fresh.default, (torch.full(args[0], random.random()),), {}
        if any(_is_real_parameter(tensor) for tensor in ops.tensors_in(args)):
            raise DeviceError(
                "A real parameter was used under `shapes_only()`, where it would get a gradient "
                "with no values. Build the model inside the `with` block. With `advise`, "
                "let the loss use the model that it is given."
            )
        device = kwargs.get("device")
        if device is not None and device.type not in ("cpu", "meta"):
            raise DeviceError(
                f'Under `shapes_only()`, leave tensors on the CPU, and not on "{device}". They are '
                "counted as on a GPU."
            )
        if op is private.GROUPED_MM and args[0].dtype != torch.bfloat16:
            # A mixture of experts uses it in any dtype, but its rule for shapes knows only one.
            with self:
                result = op(args[0].bfloat16(), args[1].bfloat16(), *args[2:], **kwargs)
                return result.to(args[0].dtype)
        try:
            return super().dispatch(op, types, args, kwargs)
        except private.NEEDS_VALUES:
            raise DeviceError(
                f"Under `shapes_only()` a tensor has no values, but {ops.name_of(op)} needs them. "
                "Leave out `.item()`, `if tensor:`, a `GradScaler` and indexing by a mask, or "
                "record real tensors at a small batch."
            ) from None


_MODE = _NoBytes()  # one for all blocks, so that a model built in one can be used in the next


def _is_plain(x: Any) -> bool:
    """Whether it is a fake tensor that its layout describes in full."""
    is_fake = type(x) is private.FakeTensor and x.constant is None and x.fake_device == CPU
    return is_fake and x.layout == torch.strided and not x.dtype.is_complex


def _layouts(x: Any) -> tuple:
    if isinstance(x, torch.Tensor):
        return x.dtype, x.storage_offset(), x.shape, x.stride()
    return tuple(map(_layouts, x)) if isinstance(x, list | tuple) else (type(x), x)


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
    kernel = _fused_kernel(query, key, value, attn_mask is not None, is_causal)
    if kernel is None:
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            plain = aten.scaled_dot_product_attention.default.decompose
            return plain(query, key, value, attn_mask, dropout_p, is_causal, **options)
    if kernel == "flash":
        width = query.shape[-1]
        padded = [F.pad(x, (0, -width % 8)) if width % 8 else x for x in (query, key, value)]
        result = private.flash_attention(*padded, dropout_p, is_causal)[0]
        return result[..., :width] if width % 8 else result
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, query.new_zeros(()), -torch.inf)
        if (length := attn_mask.shape[-1]) % 8:  # its rows are copied, to align them
            attn_mask = F.pad(attn_mask, (0, -length % 8))[..., :length]
        attn_mask = attn_mask.expand(*query.shape[:3], key.shape[2])
    return private.fused_attention(query, key, value, attn_mask, True, dropout_p, is_causal)[0]


def _fused_kernel(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, has_mask: bool, is_causal: bool
) -> str | None:
    """The kernel that the card would use, if any, by the rules in PyTorch's `sdp_utils.cpp`."""
    if query.ndim != 4 or any(
        x.stride(-1) != 1 or len(x) != len(query) for x in (query, key, value)
    ):
        return None
    width, is_half, is_recent = query.shape[3], query.dtype in HALVES, _MODE.capability >= 8
    widest = 256 if _MODE.capability in (8.0, 9.0) else 192
    suits_flash = width == value.shape[3] <= widest and not has_mask
    suits_flash &= not is_causal or query.shape[2] == key.shape[2]
    if is_recent and is_half and suits_flash and torch.backends.cuda.flash_sdp_enabled():
        return "flash"
    has_dtype = query.dtype in (torch.float32, *(HALVES if is_recent else [torch.float16]))
    is_aligned = all(x.shape[3] % (8 if is_half else 4) == 0 for x in (query, value))
    if not (has_dtype and is_aligned and torch.backends.cuda.mem_efficient_sdp_enabled()):
        return None
    if query.shape[1] == key.shape[1]:
        return "efficient"
    # From PyTorch 2.14 that one takes grouped heads too, and then stores what flash does.
    return "flash" if torch.__version__ >= "2.14" and not has_mask else None


def _in_float32(name: str, *args: Any, **kwargs: Any) -> Any:
    def widen(x: torch.Tensor) -> torch.Tensor:
        return x.float() if x.dtype in HALVES else x

    with private.without_autocast():
        op = getattr(aten, name.partition(".")[0])
        return op(*private.tree_map_only(torch.Tensor, widen, args), **kwargs)
