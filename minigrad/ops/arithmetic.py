"""Elementwise ops on two or more inputs, which broadcast. An input may be a Python number."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from minigrad.backends import FLOATS, Array, Backend, Shape
from minigrad.core import Op, Tensor, apply
from minigrad.ops.arguments import common_dtype, matched, operand


class Broadcasting(Op):
    """An op that works item by item."""

    def independent_axis(self, *shapes: Shape) -> Any:
        shape = np.broadcast_shapes(*shapes)  # axes line up from the right, so count from there
        return [shape.index(max(shape)) - len(shape)] * (len(shapes) + 1) if shape else None


class Add(Broadcasting):
    in_place = True

    def forward(self, xp: Backend, a: Array, b: Array, out: Array = None) -> Array:
        return xp.add(a, b, out=out)

    def backward(self, xp: Backend, grad: Array, out: Array = None) -> Array:
        return grad, grad


def add(x: Tensor, other: Any) -> Tensor:
    """x + other. It stores nothing."""
    return apply(Add(), *matched("add", x, other))


class Sub(Broadcasting):
    in_place = True

    def forward(self, xp: Backend, a: Array, b: Array, out: Array = None) -> Array:
        return xp.subtract(a, b, out=out)

    def backward(self, xp: Backend, grad: Array, out: Array = None) -> Array:
        return grad, -grad if self.needs[1] else None


def sub(x: Tensor, other: Any) -> Tensor:
    """x - other. It stores nothing."""
    return apply(Sub(), *matched("sub", x, other))


def rsub(x: Tensor, other: Any) -> Tensor:
    """other - x."""
    return apply(Sub(), *reversed(matched("sub", x, other)))


class Mul(Broadcasting):
    saves, only_for, in_place = ("a", "b"), {"a": "b", "b": "a"}, True

    def forward(self, xp: Backend, a: Array, b: Array, out: Array = None) -> Array:
        return xp.multiply(a, b, out=out)

    def backward(self, xp: Backend, grad: Array, a: Array, b: Array, out: Array = None) -> Array:
        grad_b = grad * a if self.needs[1] else None  # first, because `out` may be `grad`
        return xp.multiply(grad, b, out=out) if self.needs[0] else None, grad_b


def product(xp: Backend, a: Array, b: Array) -> Array:
    """The formula for `xp.sum_of` that makes a dot product."""
    return a * b


def mul(x: Tensor, other: Any) -> Tensor:
    """x * other. Each factor is stored for the other's gradient."""
    return apply(Mul(), *matched("mul", x, other))


def neg(x: Tensor) -> Tensor:
    """-x."""
    if x.dtype.kind in "bu":
        raise TypeError(f"{x.dtype} has no negatives. Call `.long()` first, or use `~` on a mask.")
    return x * -1


class Div(Broadcasting):
    saves, only_for, in_place = ("a", "b"), {"a": "b"}, True

    def forward(self, xp: Backend, a: Array, b: Array, out: Array = None) -> Array:
        return xp.divide(a, b, out=out)

    def backward(self, xp: Backend, grad: Array, a: Array, b: Array, out: Array = None) -> Array:
        grad_a, grad_b = xp.divide(grad, b, out=out), None
        if self.needs[1]:
            grad_b = grad_a * a
            grad_b /= b
            grad_b *= -1
        return grad_a, grad_b


def div(x: Tensor, other: Any) -> Tensor:
    """x / other, as floats."""
    return apply(Div(), *matched("div", x, other, least=1.0))


def rdiv(x: Tensor, other: Any) -> Tensor:
    """other / x."""
    return apply(Div(), *reversed(matched("div", x, other, least=1.0)))


@dataclass
class Pow(Broadcasting):
    exponent: float
    saves, precision = ("x",), "single"

    def forward(self, xp: Backend, x: Array) -> Array:
        return _power(x, self.exponent)

    def backward(self, xp: Backend, grad: Array, x: Array) -> Array:
        if self.exponent == 0:
            return xp.zeros(x.shape, x.dtype)
        slope = _power(x, self.exponent - 1)
        slope *= self.exponent
        slope *= grad
        return slope


def _power(x: Array, exponent: float) -> Array:
    if exponent != 3:
        return x**exponent
    cube = x * x  # two products are a hundred times quicker than a call to pow
    cube *= x
    return cube


class Power(Broadcasting):
    """a to the power b, where b is a tensor."""

    saves, precision = ("a", "b", "result"), "single"

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        if b.dtype.kind == "i":
            xp.refuse(b < 0, b, NEGATIVE_POWER, ValueError)
        return xp.power(a, b)

    def backward(self, xp: Backend, grad: Array, a: Array, b: Array, result: Array) -> Array:
        a = a if hasattr(a, "shape") else xp.full((), a, b.dtype)
        by_a = None
        if self.needs[0]:
            by_a = xp.where(b == 0, 0, xp.power(a, b - 1))
            by_a *= b
            by_a *= grad
        by_b = xp.multiply(result, xp.log(xp.where((a == 0) & (b >= 0), 1, a)))
        by_b *= grad
        return by_a, by_b


NEGATIVE_POWER = "Integers have no negative powers, such as {}. Call `.float()` first."


def pow(x: Tensor, exponent: Any) -> Tensor:
    """x to a power. It stores its input."""
    exponent = operand(x, exponent)
    if isinstance(exponent, Tensor):
        return apply(Power(), *matched("raise", x, exponent))
    if exponent < 0 and common_dtype(x, exponent).kind not in FLOATS:
        raise ValueError(NEGATIVE_POWER.format(exponent))
    return apply(Pow(exponent), x.to(common_dtype(x, exponent)))


def rpow(x: Tensor, base: float) -> Tensor:
    """A number to the power x."""
    return apply(Power(), *reversed(matched("raise", x, base)))


@dataclass
class Extreme(Broadcasting):
    ufunc: str  # "maximum" or "minimum"
    saves = ("a", "b")

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        return getattr(xp, self.ufunc)(a, b)

    def backward(self, xp: Backend, grad: Array, a: Array, b: Array) -> Array:
        a_loses, b_loses = (a < b, b < a) if self.ufunc == "maximum" else (b < a, a < b)
        share = xp.where(a == b, grad / 2, grad)
        return xp.where(a_loses, 0, share), xp.where(b_loses, 0, share)


def maximum(x: Tensor, other: Any) -> Tensor:
    """The larger of each pair of items. A tie shares the gradient."""
    return apply(Extreme("maximum"), *matched("compare", x, other))


def minimum(x: Tensor, other: Any) -> Tensor:
    """The smaller of each pair of items. A tie shares the gradient."""
    return apply(Extreme("minimum"), *matched("compare", x, other))
