"""The layers that have parameters. The functions in `functional` do the work."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.backends import Shape
from minigrad.core import Tensor
from minigrad.nn import functional as F
from minigrad.nn import init
from minigrad.nn.module import Module, Parameter
from minigrad.ops.arguments import as_shape
from minigrad.ops.creation import draw, empty, ones, randn_like, zeros
from minigrad.ops.windows import Pair, pair_of


def _parameter(wanted: bool, shape: Shape, device: Any, dtype: Any) -> Any:
    return Parameter(empty(shape, device=device, dtype=dtype)) if wanted else None


class _Weighted(Module):
    """A layer that multiplies by a weight and adds a bias."""

    def __init__(self, shape: Shape, outputs: int, bias: bool, device: Any, dtype: Any) -> None:
        self.weight = _parameter(True, shape, device, dtype)
        self.bias = _parameter(bias, (outputs,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw them afresh: uniform within 1 / sqrt(the number of inputs to a unit)."""
        bound = max(1, math.prod(self.weight.shape[1:])) ** -0.5

        def sample(rng: np.random.Generator, n: int) -> np.ndarray:
            return (2 * rng.random(n, np.float32) - 1) * bound

        for x in (self.weight,) if self.bias is None else (self.weight, self.bias):
            init.constant_(x, draw(sample, x.shape, x.dtype, device=x.device))


class Linear(_Weighted):
    """x @ weight.T + bias.

    >>> nn.Linear(64, 10)(mg.zeros(32, 64)).shape
    (32, 10)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        super().__init__((out_features, in_features), out_features, bias, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class _Convolution(_Weighted):
    def _keep(self, inputs: int, outputs: int, groups: int, *window: Pair) -> None:
        if groups < 1 or inputs % groups or outputs % groups:
            raise ValueError(f"groups must divide both {inputs} and {outputs} channels.")
        self.in_channels, self.out_channels, self.groups = inputs, outputs, groups
        self.kernel_size, self.stride, self.padding, self.dilation = map(pair_of, window)


class Conv2d(_Convolution):
    """A convolution of (N, C, H, W) images."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self._keep(in_channels, out_channels, groups, kernel_size, stride, padding, dilation)
        shape = out_channels, in_channels // groups, *self.kernel_size
        super().__init__(shape, out_channels, bias, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        geometry = self.stride, self.padding, self.dilation, self.groups
        return F.conv2d(x, self.weight, self.bias, *geometry)


class ConvTranspose2d(_Convolution):
    """A convolution run backwards, which enlarges (N, C, H, W) images."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        output_padding: Pair = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Pair = 1,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self._keep(in_channels, out_channels, groups, kernel_size, stride, padding, dilation)
        self.output_padding = pair_of(output_padding)
        shape = in_channels, out_channels // groups, *self.kernel_size
        super().__init__(shape, out_channels, bias, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        geometry = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return F.conv_transpose2d(x, self.weight, self.bias, *geometry)


class Embedding(Module):
    """A table with a row for each id. The row `padding_idx` starts as zeros, and is not trained."""

    padding_idx: int | None = None

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_idx
        self.weight = _parameter(True, (num_embeddings, embedding_dim), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the rows afresh, from a standard normal distribution."""
        init.constant_(self.weight, randn_like(self.weight))
        if self.padding_idx is not None:
            init.zeros_(self.weight.data[self.padding_idx])

    def forward(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.weight, self.padding_idx)


class _Norm(Module):
    """A layer that normalises, and may then scale by a weight and add a bias."""

    def __init__(self, shape: Shape, weight: bool, bias: bool, device: Any, dtype: Any) -> None:
        self.weight = _parameter(weight, shape, device, dtype)
        self.bias = _parameter(weight and bias, shape, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set the weight to 1 and the bias to 0."""
        for x, value in (self.weight, 1), (self.bias, 0):
            if x is not None:
                init.constant_(x, value)


class LayerNorm(_Norm):
    """Normalises each sample over its last dims."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps = as_shape([normalized_shape]), eps
        self.elementwise_affine = elementwise_affine
        super().__init__(self.normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        shape = self.normalized_shape if self.weight is None else self.weight.shape
        return F.layer_norm(x, shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """Divides each sample by the root of its mean square, over its last dims."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps = as_shape([normalized_shape]), eps
        self.elementwise_affine = elementwise_affine
        super().__init__(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    """Normalises each sample's channels in groups, so it does not depend on the batch."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"num_groups must divide the {num_channels} channels.")
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        super().__init__((num_channels,), affine, True, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return F.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class _BatchNorm(_Norm):
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if momentum is None:
            raise ValueError("Give BatchNorm a momentum, such as 0.1: it has no cumulative mean.")
        self.num_features, self.affine = num_features, affine
        self.eps, self.momentum = eps, momentum
        self.weight = _parameter(affine, (num_features,), device, dtype)
        self.bias = _parameter(affine, (num_features,), device, dtype)
        self.register_buffer("running_mean", zeros(num_features, device=device, dtype=dtype))
        self.register_buffer("running_var", ones(num_features, device=device, dtype=dtype))
        self.register_buffer("num_batches_tracked", zeros((), device=device, dtype=np.int64))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set the weight to 1 and the bias to 0, and forget the running statistics."""
        super().reset_parameters()
        self.running_mean.zero_()
        self.running_var.fill_(1)
        self.num_batches_tracked.zero_()

    def forward(self, x: Tensor) -> Tensor:
        state = self.running_mean, self.running_var, self.weight, self.bias
        y = F.batch_norm(x, *state, self.training, self.momentum, self.eps)
        if self.training:
            self.num_batches_tracked.add_(1)
        return y


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of an (N, C) or (N, C, L) input over the batch."""


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (N, C, H, W) images over the batch."""
