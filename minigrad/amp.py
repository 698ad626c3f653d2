"""Half precision: activations are stored in 16 bits, and all arithmetic is done in float32."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from minigrad.backends import Array, Backend, Device, Shape, mode
from minigrad.backends.dtypes import bfloat16
from minigrad.core.op import Axes, Op
from minigrad.core.switches import Switch
from minigrad.errors import DeviceError
from minigrad.optim.scaler import GradScaler

__all__ = ["GradScaler", "autocast"]

SINGLE = np.dtype("float32")
HALVES = {"float16", "bfloat16"}
PIECES = 8  # an op is run on this many parts in turn, so that its float32 copies stay small


def autocast(device_type: Any = "", dtype: Any = None, enabled: bool = True) -> Switch:
    """Store the activations of this block or decorated function, and their gradients, in 16 bits.

    Matrix products, convolutions and norms give `dtype`: `mg.float16`, which needs a `GradScaler`,
    or `mg.bfloat16`, which does not. Weights, `.grad`, sums, losses, BatchNorm's statistics and any
    other result of a float32 operand stay float32. Put the forward pass and the loss inside.
    Precision is part of each recorded op, so backward and replays keep it wherever they run.

    With no `device_type`, it applies to every device. As in PyTorch, `dtype` is by default bfloat16
    for "cpu", and otherwise float16.

    >>> with mg.autocast():
    ...     y = nn.Linear(4, 4)(mg.ones(2, 4))
    ...     y.dtype, y.sum().dtype
    (dtype('float16'), dtype('float32'))
    """
    if dtype is None:
        dtype = bfloat16() if device_type == "cpu" and enabled else np.float16
    name = np.dtype(dtype).name
    if name not in HALVES or not isinstance(device_type, str):
        raise ValueError(
            "autocast stores only float16 or bfloat16. Use `autocast()`, `(dtype=mg.bfloat16)` or "
            "`(enabled=False)`."
        )
    return Switch(autocast=name if enabled else "", autocast_on=device_type.partition(":")[0])


def _wrap(op: Op, device: Device) -> Op:
    is_elsewhere = mode.autocast_on not in ("", device) and device != "meta"
    if mode.autocast and is_elsewhere and op.precision == "half":
        raise DeviceError(
            f'This autocast is for "{mode.autocast_on}", but {op.name} runs on "{device}". Name '
            "that device, or use `autocast()`, which is for every device."
        )
    return op if op.precision == "exact" else Half(op, mode.autocast)


mode.wrap = _wrap


class Half(Op):
    """Another op, with its arguments widened and its results narrowed, a piece at a time.

    Outside autocast, it serves 16-bit inputs, and its result has the dtype that they promote to.
    """

    def __init__(self, op: Op, autocast: str) -> None:
        vars(self).update(name=op.name, in_place=op.in_place, extras=op.extras)
        self.op, self.autocast = op, autocast
        self.dtypes: tuple[str, ...] = ()  # of the inputs, for backward

    def _for_node(self, arrays: Sequence[Array], parents: Sequence[object]) -> Self:
        new = super()._for_node(arrays, parents)
        new.op, new.dtypes = self.op._for_node(arrays, parents), tuple(map(_dtype, arrays))
        return new

    def _select(self, values: Sequence[Any]) -> list[Any]:
        return self.op._select(values)

    def _signature(self) -> Any:
        return Half, self.op._signature(), self.autocast, self.needs, self.shapes, self.dtypes

    def _axes(self, shapes: Sequence[Shape]) -> Axes:
        return self.op.independent_axis(*shapes) or [None] * (len(shapes) + 1 + len(self.extras))

    def forward(self, xp: Backend, *inputs: Array, **out: Array) -> Array:
        dtypes, shapes = list(map(_dtype, inputs)), [getattr(x, "shape", ()) for x in inputs]
        precision = self.op.precision if self.autocast else "input"
        halves = HALVES.intersection(dtypes)
        narrows = precision == "half" and "float32" in dtypes and max(map(len, shapes)) > 1
        if "float64" in dtypes or not (narrows or halves):
            return self.op.forward(xp, *inputs, **out)
        axes = self._axes(shapes)
        if precision == "half":
            result = self.autocast
        elif precision == "single" or "float32" in dtypes or len(halves) > 1:
            result = "float32"
        else:
            (result,) = halves
        stored = [result, *[SINGLE] * len(self.extras)]

        def kernel(span: slice, *pieces: Array) -> Any:
            return self.op.forward(xp, *pieces)

        wanted = list(zip(axes[len(inputs) :], stored))
        return _piecewise(xp, kernel, list(zip(inputs, axes)), wanted, **out)

    def backward(self, xp: Backend, grad: Array, *saved: Array, **out: Array) -> Any:
        # A derivative that reads nothing only passes the gradient on, which needs no widening.
        if not saved or HALVES.isdisjoint([_dtype(grad), *self.dtypes]):
            return self.op.backward(xp, grad, *saved, **out)
        axes, inputs = self._axes(self.shapes), [np.empty(shape, []) for shape in self.shapes]

        def kernel(span: slice, *pieces: Array) -> Any:
            op = copy.copy(self.op)
            op.shapes = tuple(_cut(x, axis, span).shape for x, axis in zip(inputs, axes))
            grads = _as_list(op.backward(xp, *pieces))
            return [g if needed else None for g, needed in zip(grads, self.needs, strict=True)]

        arguments = [(grad, axes[len(inputs)]), *zip(saved, self._select(axes))]
        return _piecewise(xp, kernel, arguments, list(zip(axes, self.dtypes)), **out)


def _piecewise(
    xp: Backend,
    kernel: Callable[..., Any],
    arguments: Sequence[tuple[Array, int | None]],
    wanted: Sequence[tuple[int | None, Any]],
    out: Array = None,
) -> list[Array]:
    """Run `kernel` on float32 pieces of some (array, axis), for results of some (axis, dtype).

    A result with no axis, like a weight's gradient, is the sum over the pieces.
    """
    cut = [(a, axis) for a, axis in arguments if _has_axis(a, axis)]
    length = max([a.shape[axis] for a, axis in cut], default=1)
    nbytes = max([4 * a.size for a, _ in cut], default=0)
    size = length * max(nbytes // PIECES, Backend.chunk_bytes) // max(1, nbytes)
    # What every piece reads whole, like a 16-bit weight, is widened just once.
    arguments = [(a if _has_axis(a, axis) else _widen(a), axis) for a, axis in arguments]
    results = [out, *[None] * len(wanted[1:])]
    for span in xp.runs(max(1, length), max(1, size), alike=True):
        parts = _as_list(kernel(span, *(_widen(_cut(a, axis, span)) for a, axis in arguments)))
        for i, (axis, dtype) in enumerate(wanted):
            if parts[i] is None:
                continue
            if results[i] is None:
                shape = list(parts[i].shape)
                if axis is not None and cut:
                    shape[axis] = length
                is_float = parts[i].dtype.kind == "f"
                dtype = SINGLE if axis is None and size < length else dtype  # it is a sum
                results[i] = xp.empty(tuple(shape), dtype if is_float else parts[i].dtype)
            if axis is None and span.start:
                results[i] += parts[i]
            else:
                _cut(results[i], axis, span)[...] = parts[i]
        del parts
    return results


def _has_axis(x: Array, axis: Any) -> bool:
    """False for an argument that every piece reads whole, or that is broadcast along the axis."""
    shape = getattr(x, "shape", ())
    return axis is not None and -len(shape) <= axis < len(shape) and shape[axis] != 1


def _cut(x: Array, axis: Any, span: slice) -> Array:
    return x[(slice(None),) * (axis % x.ndim) + (span,)] if _has_axis(x, axis) else x


def _as_list(results: Any) -> list[Array]:
    return list(results) if isinstance(results, tuple | list) else [results]


def _dtype(x: Array) -> str:
    return x.dtype.name if hasattr(x, "dtype") else ""


def _widen(x: Array) -> Array:
    return x.astype(SINGLE, order="C") if _dtype(x) in HALVES else x
