"""Copies: in the same dtype, in another, or on another device."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from minigrad.backends import Array, Backend, devices, dtypes, mode
from minigrad.core import Op, Tensor, apply
from minigrad.ops.function import Context, Function
from minigrad.ops.host import upload


@dataclass
class Cast(Op):
    """A contiguous copy in some dtype. The engine casts the gradient back."""

    dtype: Any
    precision = "exact"

    def forward(self, xp: Backend, x: Array) -> Array:
        return x.astype(self.dtype, order="C")

    def backward(self, xp: Backend, grad: Array) -> Array:
        return grad


class Move(Function):
    """A Function and no Op, because its gradient changes device."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, device: devices.Device) -> Tensor:
        ctx.source = x.device
        return upload(np.empty(x.shape, []) if device == "meta" else x.numpy(), x.dtype, device)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad.to(ctx.source), None


def to(
    x: Tensor, *targets: Any, device: Any = None, dtype: Any = None, non_blocking: Any = False
) -> Any:
    """This tensor on a device, in a dtype, or both. It is itself if nothing changes.

    `non_blocking` is ignored: a copy has always finished when this returns.
    """
    if targets and isinstance(targets[0], Tensor):  # `x.to(y)` is like y in both
        targets = targets[0].device, targets[0].dtype
    for target in targets:
        is_device = isinstance(target, str | devices.Device)
        device, dtype = (target, dtype) if is_device else (device, target)
    x = x if dtype is None or dtype == x.dtype else apply(Cast(np.dtype(dtype)), x)
    if device is None or devices.device(device) is x.device:
        return x
    if x.requires_grad and mode.grad_enabled:
        return Move.apply(x, devices.device(device))
    return Move.forward(Context(()), x, devices.device(device))


def clone(x: Tensor) -> Tensor:
    """A copy, through which gradients flow."""
    return apply(Cast(x.dtype), x)


def contiguous(x: Tensor) -> Tensor:
    """x, or a copy if its items are not in order in memory."""
    return x if x._array.flags.c_contiguous else clone(x)


def cpu(x: Tensor) -> Tensor:
    """`x.to("cpu")`."""
    return to(x, "cpu")


def cuda(x: Tensor) -> Tensor:
    """`x.to("cuda")`."""
    return to(x, "cuda")


def half(x: Tensor) -> Tensor:
    """x as float16."""
    return to(x, np.float16)


def bfloat16(x: Tensor) -> Tensor:
    """x as bfloat16, which has the range of float32 and two or three digits."""
    return to(x, dtypes.bfloat16())


def float(x: Tensor) -> Tensor:
    """x as float32."""
    return to(x, np.float32)


def double(x: Tensor) -> Tensor:
    """x as float64."""
    return to(x, np.float64)


def long(x: Tensor) -> Tensor:
    """x as int64."""
    return to(x, np.int64)


def bool(x: Tensor) -> Tensor:
    """Which items are not zero."""
    return to(x, np.bool)
