"""The norms. They store their input, and normalise it again in backward."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigrad.backends import Array, Backend, Shape, is_half, mode
from minigrad.backends.numpy import Formula
from minigrad.core import Op, Tensor, apply
from minigrad.errors import ShapeError
from minigrad.ops.arguments import RowByRow, as_tensor, check_input, check_weights
from minigrad.ops.arithmetic import product


@dataclass
class LayerNorm(RowByRow):
    """Normalises the last axis. `weight` and `bias` may be the numbers 1 and 0."""

    eps: float
    saves, in_place, precision = ("x", "weight"), True, "half"

    def _centre(self, xp: Backend, x: Array, out: Array) -> Array:
        """Put each row less its mean in `out`, and return the rows' variances."""
        xp.fuse(_subtract, x, x.mean(axis=1, keepdims=True), out)
        return xp.sum_of(product, out, out, axis=1) / x.shape[1]

    def _scale(self, xp: Backend, y: Array, var: Array, weight: Any = None, bias: Any = 0) -> None:
        y *= 1 / xp.sqrt(var + self.eps)
        if weight is not None:
            y *= weight
            y += bias

    def forward(
        self, xp: Backend, x: Array, weight: Array, bias: Array, out: Array = None
    ) -> Array:
        out = xp.empty(x.shape, x.dtype) if out is None else out
        for x_rows, y in xp.rows(x, out):
            xp.fuse(self._scale, y, self._centre(xp, x_rows, y), weight, bias)
        return out

    def backward(
        self, xp: Backend, grad: Array, x: Array, weight: Array, out: Array = None
    ) -> Array:
        out, width = xp.empty(x.shape, x.dtype) if out is None else out, x.shape[-1]
        grad_weight, grad_bias = xp.zeros(width, x.dtype), xp.zeros(width, x.dtype)
        for g, x_rows, out_rows in xp.rows(grad, x, out):
            unit = xp.empty(x_rows.shape, x_rows.dtype)
            var = self._centre(xp, x_rows, unit)
            xp.fuse(self._scale, unit, var)
            grad_weight += xp.sum_of(product, g, unit, axis=0)[0]
            grad_bias += xp.total(g, (0,))[0]
            xp.fuse(_multiply, g, weight, out_rows)
            along = xp.sum_of(product, out_rows, unit, axis=1) / width
            xp.fuse(self._chain, out_rows, unit, out_rows.mean(axis=1, keepdims=True), along, var)
        return out, grad_weight, grad_bias

    def _chain(
        self, xp: Backend, g: Array, unit: Array, mean: Array, along: Array, var: Array
    ) -> None:
        """Take from g what would move the mean or the variance, since normalising undoes that."""
        g -= mean
        g -= unit * along
        self._scale(xp, g, var)


def _subtract(xp: Backend, a: Array, b: Array, out: Array) -> None:
    xp.subtract(a, b, out=out)


def _multiply(xp: Backend, a: Array, b: Array, out: Array) -> None:
    xp.multiply(a, b, out=out)


def affine(weight: Tensor | None, bias: Tensor | None) -> tuple[Any, Any]:
    return 1 if weight is None else weight.flatten(), 0 if bias is None else bias.flatten()


def _rows(name: str, x: Tensor, shape: Shape, weight: Any, bias: Any) -> Tensor:
    """x, with its last dims, which must have this shape, as one."""
    check_weights(name, weight, bias, weight is None or weight.shape == shape, shape)
    fits = as_tensor(x).shape[-len(shape) :] == shape
    check_input(name, x, weight, fits, f"(..., {', '.join(map(str, shape))})")
    return x.flatten(-len(shape))


def layer_norm(
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each sample over its last dims. It stores its input."""
    rows = _rows("layer_norm", x, tuple(normalized_shape), weight, bias)
    return apply(LayerNorm(eps), rows, *affine(weight, bias)).reshape(x.shape)


def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each sample's channels, in `num_groups` groups."""
    fits = as_tensor(x).ndim > 1 and num_groups > 0 and x.shape[1] % num_groups == 0
    fits = fits and all(p is None or p.shape == x.shape[1:2] for p in (weight, bias))
    check_input("group_norm", x, weight, fits, f"(N, C, ...), with C in {num_groups} equal groups")
    width = math.prod(x.shape[1:]) // num_groups
    groups = x.reshape(len(x), num_groups, width)
    y = layer_norm(groups, [width], eps=eps).reshape(x.shape)
    by_channel = (x.shape[1], *[1] * (x.ndim - 2))
    y = y if weight is None else y * weight.reshape(by_channel).to(y.dtype)
    return y if bias is None else y + bias.reshape(by_channel).to(y.dtype)


class RmsNorm(LayerNorm):
    """LayerNorm with no mean. Its bias is the number 0."""

    def _centre(self, xp: Backend, x: Array, out: Array) -> Array:
        out[...] = x
        return xp.sum_of(product, out, out, axis=1) / x.shape[1]

    def _chain(self, xp: Backend, g: Array, unit: Array, mean: Any, along: Any, var: Any) -> None:
        super()._chain(xp, g, unit, 0, along, var)


def rms_norm(
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divide each sample by the root of its mean square, over its last dims. It stores x."""
    rows = _rows("rms_norm", x, tuple(normalized_shape), weight, None)
    eps = float(np.finfo("d" if x.dtype.itemsize == 8 else "f").eps) if eps is None else eps
    return apply(RmsNorm(eps), rows, *affine(weight, None)).reshape(x.shape)


# BatchNorm: each channel over the whole batch, where the norms above take each sample by itself


class Channels:
    """Treats each sample of an (N, C, ...) array as one long row, which NumPy is quick on."""

    def __init__(self, xp: Backend, x: Array) -> None:
        self.xp, self.shape = xp, (x.shape[1], math.prod(x.shape[2:]))
        self.width, self.count = math.prod(self.shape), len(x) * self.shape[1]

    def spread(self, values: Array) -> Array:
        """One value for each channel, as a row."""
        return self.xp.broadcast_to(values[:, None], self.shape).reshape(self.width)

    def rows(self, count: int, formula: Formula, *by_channel: Any) -> list[Array]:
        """The `count` values that a formula returns for each channel, each as a row."""

        def fill(xp: Backend, *arrays: Array) -> None:
            for row, value in zip(arrays[:count], formula(xp, *arrays[count:]), strict=True):
                xp.positive(value, out=row)

        rows = self.xp.empty((count, *self.shape), by_channel[0].dtype)
        columns = [x[:, None] if hasattr(x, "shape") else x for x in by_channel]
        self.xp.fuse(fill, *(rows[i] for i in range(count)), *columns)
        return [rows[i].reshape(self.width) for i in range(count)]

    def total(self, formula: Formula, arrays: list[Array], *rows: Array) -> Array:
        """The sum of a formula for each channel."""
        xp, total = self.xp, None
        for piece in xp.pieces(*arrays, width=self.width):
            part = xp.sum_of(formula, *piece, *rows, axis=0).reshape(self.shape).sum(axis=1)
            total = part if total is None else total + part
        return xp.zeros(self.shape[0], arrays[0].dtype) if total is None else total


class ByChannel(Op):
    """The samples of a batch depend on each other here, but its channels do not."""

    def independent_axis(self, x: Shape, *by_channel: Shape) -> Any:
        return 1, *[0] * len(by_channel), 1


class Moments(ByChannel):
    """Each channel's mean and variance over a batch, as two rows."""

    precision = "single"

    def forward(self, xp: Backend, x: Array) -> Array:
        channels, moments = Channels(xp, x), xp.empty((2, x.shape[1]), x.dtype)
        mean = xp.divide(channels.total(_itself, [x]), channels.count, out=moments[0])
        squares = channels.total(_squared_distance, [x], channels.spread(mean))
        xp.divide(squares, channels.count, out=moments[1])
        return moments


def _itself(xp: Backend, x: Array) -> Array:
    return x


def _squared_distance(xp: Backend, x: Array, mean: Array) -> Array:
    distance = x - mean
    distance *= distance
    return distance


def _weighted_distance(xp: Backend, x: Array, weight: Array, mean: Array) -> Array:
    distance = x - mean
    distance *= weight
    return distance


@dataclass
class BatchNorm(ByChannel):
    """Normalises each channel by a given mean and variance.

    It does not update the running statistics, so it can be replayed. With `of_batch`, the mean
    and variance are x's own, and the derivative allows for that.
    """

    eps: float
    of_batch: bool
    saves, in_place, precision = ("x", "mean", "var", "weight"), True, "half"

    def forward(
        self, xp: Backend, x: Array, weight: Any, bias: Any, mean: Any, var: Any, out: Any = None
    ) -> Array:
        out, channels = xp.empty(x.shape, x.dtype) if out is None else out, Channels(xp, x)
        scale, shift = channels.rows(2, self._line_of, var, mean, weight, bias)
        for x_rows, y in xp.pieces(x, out, width=channels.width):
            xp.fuse(self._line, x_rows, scale, shift, y)
        return out

    def _line_of(self, xp: Backend, var: Array, mean: Array, weight: Array, bias: Array) -> Any:
        """To normalise and then apply weight and bias is to take x * scale + shift."""
        scale = weight / xp.sqrt(var + self.eps)
        return scale, bias - mean * scale

    def _line(self, xp: Backend, x: Array, scale: Array, shift: Array, out: Array) -> None:
        xp.multiply(x, scale, out=out)
        out += shift

    def backward(
        self, xp: Backend, grad: Array, x: Array, mean: Any, var: Any, weight: Any, out: Any = None
    ) -> Array:
        out, channels = xp.empty(x.shape, x.dtype) if out is None else out, Channels(xp, x)
        mean, share = channels.spread(mean), 1 / max(1, channels.count) if self.of_batch else 0
        grad_weight = channels.total(_weighted_distance, [x, grad], mean)
        xp.fuse(lambda xp, g, var: xp.divide(g, xp.sqrt(var + self.eps), out=g), grad_weight, var)
        grad_bias = channels.total(_itself, [grad])

        def factors(xp: Backend, var: Array, weight: Array, d_weight: Array, d_bias: Array) -> Any:
            std = xp.sqrt(var + self.eps)
            return weight / std, d_weight / std * share, d_bias * share

        scale, slope, offset = channels.rows(3, factors, var, weight, grad_weight, grad_bias)
        for g, x_rows, out_rows in xp.pieces(grad, x, out, width=channels.width):
            xp.fuse(_through_norm, g, x_rows, mean, slope, offset, scale, out_rows)
        return out, grad_weight, grad_bias, None, None


def _through_norm(
    xp: Backend, g: Array, x: Array, mean: Array, slope: Array, offset: Array, k: Array, out: Array
) -> None:
    """k * (g - slope * (x - mean) - offset): g, less what would move the variance and the mean."""
    xp.subtract(g, _weighted_distance(xp, x, slope, mean), out=out)
    out -= offset
    out *= k


def batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel over the batch, or by the running statistics. It stores its input."""
    known = next((len(t) for t in (weight, running_mean) if t is not None), None)
    fits = as_tensor(x).ndim > 1 and known in (None, x.shape[1])
    check_input("batch_norm", x, weight, fits, f"(N, {known or 'C'}, ...)")
    if is_half(x.dtype) and not mode.autocast:  # under which the statistics are float32
        with mode.using(autocast=x.dtype.name, autocast_on=""):
            return batch_norm(x, running_mean, running_var, weight, bias, training, momentum, eps)
    mean, var, count = running_mean, running_var, len(x) * math.prod(x.shape[2:])
    if training:
        if count < 2:
            raise ShapeError(
                f"BatchNorm cannot train on an input of shape {x.shape}: a variance needs two "
                "values a channel. Use a larger batch, `drop_last=True`, or `model.eval()`."
            )
        mean, var = apply(Moments(), x.detach())
        if running_mean is not None and running_var is not None:  # once, outside any replay
            running_mean.mul_(1 - momentum).add_(mean, alpha=momentum)
            running_var.mul_(1 - momentum).add_(var, alpha=momentum * count / (count - 1))
    elif mean is None or var is None:
        raise ValueError("Give batch_norm running statistics, or pass training=True.")
    return apply(BatchNorm(eps, training), x, *affine(weight, bias), mean, var)
