"""Elementwise functions of one input. Many derivatives read the result, so the input can go."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from minigrad.backends import FLOATS, Array, Backend
from minigrad.core import Tensor, apply
from minigrad.ops.arguments import common_dtype, floating, operand
from minigrad.ops.arithmetic import Broadcasting
from minigrad.ops.writes import overwrite


class Pointwise(Broadcasting):
    """A function and its slope, applied piece by piece so that their temporaries stay small.

    On a GPU, each is fused into one kernel and has no temporaries.
    """

    saves: ClassVar[tuple[str, ...]] = ("x",)
    in_place = True

    def value(self, xp: Backend, x: Array, out: Array) -> None:
        """Write f(x) into `out`, which may be `x`."""
        getattr(xp, self.name)(x, out=out)

    def slope(self, xp: Backend, saved: Array) -> Array:
        """f'(x), from what the op saves."""
        raise NotImplementedError

    def forward(self, xp: Backend, x: Array, out: Array = None) -> Array:
        return xp.each(self.value, x, out=out)

    def backward(self, xp: Backend, grad: Array, saved: Array, out: Array = None) -> Array:
        return xp.each(self._chain, grad, saved, out=out)

    def _chain(self, xp: Backend, grad: Array, saved: Array, out: Array) -> None:
        """grad x slope, where a slope of False blocks even an infinite gradient."""
        slope = self.slope(xp, saved)
        (xp.mask if slope.dtype.kind == "b" else xp.multiply)(grad, slope, out=out)


class Exp(Pointwise):
    saves, precision = ("result",), "single"

    def slope(self, xp: Backend, y: Array) -> Array:
        return y


def exp(x: Tensor) -> Tensor:
    """e to the power x. It stores its result."""
    return apply(Exp(), floating(x))


class Log(Pointwise):
    precision = "single"

    def slope(self, xp: Backend, x: Array) -> Array:
        return 1 / x


def log(x: Tensor) -> Tensor:
    """The natural logarithm. It stores its input."""
    return apply(Log(), floating(x))


class Sqrt(Pointwise):
    saves = ("result",)

    def slope(self, xp: Backend, y: Array) -> Array:
        return 0.5 / y


def sqrt(x: Tensor) -> Tensor:
    """The square root. It stores its result."""
    return apply(Sqrt(), floating(x))


class Abs(Pointwise):
    def slope(self, xp: Backend, x: Array) -> Array:
        return xp.sign(x)


def abs(x: Tensor) -> Tensor:
    """|x|. It stores its input."""
    return apply(Abs(), x)


class Sin(Pointwise):
    def slope(self, xp: Backend, x: Array) -> Array:
        return xp.cos(x)


def sin(x: Tensor) -> Tensor:
    """The sine. It stores its input."""
    return apply(Sin(), floating(x))


class Cos(Pointwise):
    def slope(self, xp: Backend, x: Array) -> Array:
        return -xp.sin(x)


def cos(x: Tensor) -> Tensor:
    """The cosine. It stores its input."""
    return apply(Cos(), floating(x))


class Tanh(Pointwise):
    saves = ("result",)

    def slope(self, xp: Backend, y: Array) -> Array:
        return 1.0 - y * y


def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent. It stores its result."""
    return apply(Tanh(), floating(x))


class Sigmoid(Pointwise):
    saves = ("result",)

    def value(self, xp: Backend, x: Array, out: Array) -> None:
        xp.divide(1, 1 + xp.exp(-x), out=out)

    def slope(self, xp: Backend, y: Array) -> Array:
        return y * (1 - y)


def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x)). It stores its result."""
    return apply(Sigmoid(), floating(x))


class Silu(Pointwise):
    def value(self, xp: Backend, x: Array, out: Array) -> None:
        xp.divide(x, 1 + xp.exp(-x), out=out)

    def slope(self, xp: Backend, x: Array) -> Array:
        p = 1 / (1 + xp.exp(-x))
        return p + x * p * (1 - p)


def silu(x: Tensor, inplace: bool = False) -> Tensor:
    """x * sigmoid(x). It stores its input."""
    y = apply(Silu(), floating(x))
    return overwrite(x, y) if inplace else y


class Softplus(Pointwise):
    def value(self, xp: Backend, x: Array, out: Array) -> None:
        xp.add(xp.maximum(x, 0), xp.log1p(xp.exp(-xp.abs(x))), out=out)

    def slope(self, xp: Backend, x: Array) -> Array:
        return 1 / (1 + xp.exp(-x))


def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x)), without overflow. It stores its input."""
    return apply(Softplus(), floating(x))


def leaky_relu(x: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x where it is positive, and else x * negative_slope."""
    y = x.where(x > 0, x * negative_slope)
    return overwrite(x, y) if inplace else y


class Relu(Pointwise):
    saves = ("result",)

    def value(self, xp: Backend, x: Array, out: Array) -> None:
        xp.maximum(x, 0, out=out)

    def slope(self, xp: Backend, y: Array) -> Array:
        return y > 0


def relu(x: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0). It stores its result."""
    y = apply(Relu(), x)
    return overwrite(x, y) if inplace else y


@dataclass
class Clamp(Pointwise):
    low: float
    high: float

    def value(self, xp: Backend, x: Array, out: Array) -> None:
        xp.minimum(xp.maximum(x, self.low), self.high, out=out)

    def slope(self, xp: Backend, x: Array) -> Array:
        return (x >= self.low) & (x <= self.high)


def clamp(x: Tensor, min: Any = -math.inf, max: Any = math.inf) -> Tensor:
    """x, raised to `min` and lowered to `max`. Either may be None. It stores its input."""
    low = -math.inf if min is None else operand(x, min)
    high = math.inf if max is None else operand(x, max)
    bounds = [bound for bound in (low, high) if isinstance(bound, Tensor) or not math.isinf(bound)]
    x = x.to(common_dtype(x, *bounds))
    if x.dtype.kind in FLOATS and not any(isinstance(bound, Tensor) for bound in bounds):
        return apply(Clamp(low, high), x)
    x = x.where(~(x < low), low) if any(bound is low for bound in bounds) else x
    return x.where(~(x > high), high) if any(bound is high for bound in bounds) else x


class Gelu(Pointwise):
    """x P(X < x), for a standard normal X."""

    def value(self, xp: Backend, x: Array, out: Array) -> None:
        xp.multiply(x, 0.5 + 0.5 * xp.erf(x / math.sqrt(2)), out=out)

    def slope(self, xp: Backend, x: Array) -> Array:
        density = xp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
        return 0.5 + 0.5 * xp.erf(x / math.sqrt(2)) + x * density


class GeluTanh(Pointwise):
    """GELU with P(X < x) taken as p = (1 + tanh u) / 2 = sigmoid(2u), where 2u = Ax + Bx^3."""

    A = 2 * math.sqrt(2 / math.pi)
    B = 0.044715 * A

    def _one_over_p(self, xp: Backend, x: Array) -> Array:
        t = x * x
        t *= -self.B
        t -= self.A
        t *= x
        xp.exp(t, out=t)
        t += 1
        return t

    def value(self, xp: Backend, x: Array, out: Array) -> None:
        xp.divide(x, self._one_over_p(xp, x), out=out)

    def slope(self, xp: Backend, x: Array) -> Array:
        p = 1 / self._one_over_p(xp, x)
        return p + p * (1 - p) * x * (self.A + 3 * self.B * x * x)


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """x P(X < x), for a standard normal X. It stores its input."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f'approximate must be "none" or "tanh", not {approximate!r}.')
    return apply(GeluTanh() if approximate == "tanh" else Gelu(), floating(x))
