"""Values on their way from the host to a tensor, and back."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigrad.backends import Array, Backend, Shape, allocation_of, devices, mode
from minigrad.backends.meta_array import MetaArray
from minigrad.core import Op, Tensor
from minigrad.core.journal import note_tensor, open_journals
from minigrad.errors import DeviceError, GraphError, ShapeError


@dataclass
class Upload(Op):
    """Data from the host. `make` returns a new array, with the same contents each time."""

    make: Callable[[], np.ndarray]
    shape: Shape
    dtype: np.dtype

    def forward(self, xp: Backend) -> Array:
        return xp.upload(self.make, self.shape, self.dtype)

    def _signature(self) -> Any:
        return Upload, self.shape, self.dtype


class Handover(Upload):
    """An upload that runs once. To replay it, we would have to keep its data on the host."""

    name = "upload"


def upload(data: np.ndarray, dtype: Any, device: Any, copy: bool = True) -> Tensor:
    """A tensor with a copy of a host array; or with `copy=False`, perhaps with that very array."""
    device = devices.device(device)
    if open_journals and device != "meta":  # it runs later, when the caller may have changed `data`
        data, copy = np.array(data, dtype, order="C", copy=copy or None), False
    waiting = [data]
    op = Handover(
        lambda: np.array(waiting.pop(), dtype, order="C", copy=copy or None),
        data.shape,
        np.dtype(dtype),
    )
    with mode.using(grad_enabled=False):  # so a checkpoint keeps the result, and no recipe
        return mode.scope.run(op, (), device)[0]


def numpy(x: Tensor) -> np.ndarray:
    """A copy of the values, on the host. It is read-only, since a write would not reach x.

    For an array to change, use `x.numpy().copy()`. To change x, use `x[...] = ` or `x.copy_`.
    """
    if any(allocation_of(x._array) in journal.unwritten for journal in open_journals):
        raise GraphError(
            "`sublinear` records the function before it runs a kernel, so values are not there "
            "for `.item()`, `.numpy()`, `if` or a mask index. Return the tensor and read it "
            "afterwards, or choose with `mg.where` or `masked_fill`."
        )
    if isinstance(x._array, MetaArray):
        raise DeviceError(
            'A tensor on "meta" has a shape and no values. To read it, use "cpu" or "cuda".'
        )
    try:
        values = x.device.xp.download(x._array)
    except MemoryError as error:
        raise x.device.shortage("numpy", error) from None
    values.flags.writeable = False
    return values


def item(x: Tensor) -> Any:
    """The one value, as a Python number, which holds on to no graph."""
    if x.numel() != 1:
        raise ShapeError(
            f"A tensor of shape {x.shape} is not one number. Reduce it first, with "
            "`.mean()`, `.any()` or `.all()`, or use `.numpy()`."
        )
    return numpy(x).item()


def tolist(x: Tensor) -> Any:
    """The values as nested lists of Python numbers."""
    return numpy(x).tolist()


def as_array(x: Tensor, dtype: Any = None, copy: Any = None) -> np.ndarray:
    """`np.asarray(x)`."""
    return np.array(numpy(x), dtype, copy=copy or None)


def as_bool(x: Tensor) -> bool:
    """`bool(x)`."""
    return bool(item(x))


def as_float(x: Tensor) -> float:
    """`float(x)`."""
    return float(item(x))


def as_int(x: Tensor) -> int:
    """`int(x)`."""
    return int(item(x))


def as_index(x: Tensor) -> int:
    """Lets one integer in a tensor index a list."""
    return operator.index(item(x))


def formatted(x: Tensor, spec: str) -> str:
    """`f"{x:.2f}"`."""
    return format(item(x), spec) if spec else repr(x)


def described(x: Tensor) -> str:
    """`repr(x)`."""
    if isinstance(x._array, MetaArray):
        parts = [f"..., shape={x.shape}"]
    else:
        values = numpy(x).astype(np.float32) if x.dtype.name == "bfloat16" else numpy(x)
        parts = [np.array2string(values, precision=4, separator=", ", prefix="tensor(")]
    parts += [f"device='{x.device}'"] * (x.device != "cpu")
    parts += [f"dtype={x.dtype}"] * (x.dtype not in (np.float32, np.int64, np.bool))
    if x._node:
        parts.append(f"grad_fn={x._node}" if x._node.op else "requires_grad=True")
    return f"tensor({', '.join(parts)})"


def pickled(x: Tensor) -> tuple[Any, ...]:
    """Copies and pickles are new leaves, with bytes of their own on the ledger."""
    if not x.is_leaf:
        raise GraphError("Only a leaf can be copied or pickled. Use `.detach()` first.")
    values = x._array.shape_only() if x.device == "meta" else numpy(x)
    label = allocation_of(x._array).kind, allocation_of(x._array).module
    return _rebuild, (type(x), values, x.dtype, x.device, x.requires_grad, *label)


def _rebuild(
    cls: type[Tensor], values: Any, dtype: Any, device: Any, learns: bool, *label: str
) -> Tensor:
    x = cls.__new__(cls)
    Tensor.__init__(x, upload(values, dtype, device)._array, device)
    note_tensor(x)
    return x.requires_grad_(learns)._label(*label)
