"""The layers and losses that have settings and no parameters."""

from dataclasses import dataclass, field, fields
from typing import Any, dataclass_transform

from minigrad.core import Tensor
from minigrad.nn import functional as F
from minigrad.nn.module import Module
from minigrad.ops import shapes
from minigrad.ops.windows import Pair


@dataclass_transform(eq_default=False, field_specifiers=(field,))
class Calls(Module):
    """A dataclass whose fields are the settings with which it calls a function."""

    def __init_subclass__(cls, function: Any = None) -> None:
        if function:
            dataclass(cls, eq=False)
            cls._function = staticmethod(function)  # type: ignore[attr-defined]

    def forward(self: Any, *inputs: Tensor, **named: Tensor) -> Tensor:
        """Call the function, with this module's settings."""
        settings = {f.name: getattr(self, f.name) for f in fields(self)}
        return self._function(*inputs, **named, **settings)


class Identity(Module):
    """Returns its input."""

    def forward(self, x: Tensor) -> Tensor:
        return x


@dataclass(eq=False)
class Dropout(Module):
    """While training, zeroes each item with probability `p`."""

    p: float = 0.5
    inplace: bool = False

    def forward(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.p, self.training, self.inplace)


class Flatten(Calls, function=shapes.flatten):
    """Merges dims: by default, all but the batch's."""

    start_dim: int = 1
    end_dim: int = -1


# Images


class MaxPool2d(Calls, function=F.max_pool2d):
    """The largest pixel of each window."""

    kernel_size: Pair
    stride: Pair | None = None
    padding: Pair = 0


class AvgPool2d(Calls, function=F.avg_pool2d):
    """The mean of each window."""

    kernel_size: Pair
    stride: Pair | None = None
    padding: Pair = 0


class AdaptiveAvgPool2d(Calls, function=F.adaptive_avg_pool2d):
    """The mean of each cell of a grid of a given size."""

    output_size: Any


class Upsample(Calls, function=F.interpolate):
    """`F.interpolate`, as a module."""

    size: Any = None
    scale_factor: Any = None
    mode: str = "nearest"


# Activations


class ReLU(Calls, function=F.relu):
    """max(x, 0). `inplace` saves no memory: an input that no derivative needs is freed anyway."""

    inplace: bool = False


class LeakyReLU(Calls, function=F.leaky_relu):
    """x where it is positive, and else x * negative_slope."""

    negative_slope: float = 0.01
    inplace: bool = False


class SiLU(Calls, function=F.silu):
    """x * sigmoid(x)."""

    inplace: bool = False


class GELU(Calls, function=F.gelu):
    """x P(X < x), for a standard normal X."""

    approximate: str = "none"


class Tanh(Calls, function=F.tanh):
    """The hyperbolic tangent."""


class Sigmoid(Calls, function=F.sigmoid):
    """1 / (1 + exp(-x))."""


class Softmax(Calls, function=F.softmax):
    """exp(x), scaled to sum to 1 along `dim`."""

    dim: int


class LogSoftmax(Calls, function=F.log_softmax):
    """The logarithm of `Softmax`."""

    dim: int


# Losses. PyTorch's first argument is a weight, which these lack, so settings go by name.


class CrossEntropyLoss(Calls, function=F.cross_entropy):
    """`F.cross_entropy`, as a module."""

    ignore_index: int = field(default=-100, kw_only=True)
    reduction: str = field(default="mean", kw_only=True)


class NLLLoss(Calls, function=F.nll_loss):
    """`F.nll_loss`, as a module."""

    ignore_index: int = field(default=-100, kw_only=True)
    reduction: str = field(default="mean", kw_only=True)


class MSELoss(Calls, function=F.mse_loss):
    """`F.mse_loss`, as a module."""

    reduction: str = field(default="mean", kw_only=True)


class BCELoss(Calls, function=F.binary_cross_entropy):
    """`F.binary_cross_entropy`, as a module."""

    reduction: str = field(default="mean", kw_only=True)


class BCEWithLogitsLoss(Calls, function=F.binary_cross_entropy_with_logits):
    """`F.binary_cross_entropy_with_logits`, as a module."""

    reduction: str = field(default="mean", kw_only=True)
