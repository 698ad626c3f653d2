"""BatchNorm. It stores its input, and normalises it again in backward."""

import math
from dataclasses import dataclass
from typing import Any

from minigrad.backends import Array, Backend, Shape, is_half, mode
from minigrad.backends.numpy import Formula
from minigrad.core import Op, Tensor, apply
from minigrad.errors import ShapeError
from minigrad.ops.arguments import as_tensor, check_input
from minigrad.ops.norms import affine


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
