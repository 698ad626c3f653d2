"""An array with a shape, a dtype and strides, and no bytes. It counts what it would cost."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Sequence
from functools import cached_property, partialmethod
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.lib.stride_tricks import as_strided

from minigrad.backends.dtypes import FLOATS
from minigrad.backends.numpy import Shape
from minigrad.errors import DeviceError


class Tally:
    """The cost of one kernel so far."""

    def __init__(self, array_type: type[MetaArray]) -> None:
        self.array_type = array_type
        self.peak = self.flops = 0
        self.repeats = 1  # how many chunks the current one stands for
        self.made: list[weakref.ref[MetaArray]] = []

    def count(self, flops: int) -> None:
        self.flops += flops * self.repeats

    def new(self, shape: Shape, dtype: Any) -> MetaArray:
        """Allocate a C-contiguous array."""
        if math.prod(shape) > sys.maxsize:
            raise DeviceError(
                f"A tensor of shape {tuple(shape)} has more items than this Python can count, "
                f"which is {sys.maxsize:,}. Use a smaller size. (In a browser Python has 32 bits, "
                "and an installed one has 64.)"
            )
        itemsize = np.dtype(dtype).itemsize
        strides = tuple(itemsize * math.prod(shape[i + 1 :]) for i in range(len(shape)))
        array = self.array_type(self, tuple(shape), np.dtype(dtype), strides)
        alive = [array, *(other for ref in self.made if (other := ref()) is not None)]
        self.made = list(map(weakref.ref, alive))
        self.peak = max(self.peak, sum(other.nbytes for other in alive))
        return array


class MetaArray(NDArrayOperatorsMixin):
    """Makes a view where NumPy makes a view, and allocates where NumPy allocates."""

    def __init__(
        self, tally: Tally, shape: Shape, dtype: np.dtype, strides: Shape, base: Any = None
    ) -> None:
        self.tally, self.shape, self.dtype = tally, shape, dtype
        self.strides, self.base = strides, base
        self.ndim, self.size, self.itemsize = len(shape), math.prod(shape), dtype.itemsize
        self.nbytes = self.size * self.itemsize

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise DeviceError(
            "A kernel asked for the values in an array, but kernels also run on meta, which has "
            "only shapes. Use `xp` functions and `xp.where` instead of `np` and `if`, or write "
            "an `mg.autograd.Function`."
        )

    __bool__ = __float__ = __int__ = item = __array__

    def __len__(self) -> int:
        return self.shape[0]

    @cached_property
    def flags(self) -> SimpleNamespace:
        flat = _strides_of_view(self, (self.size,))
        return SimpleNamespace(c_contiguous=self.size <= 1 or flat == (self.itemsize,))

    # Views. NumPy works out their shapes and strides on an array of 0-byte items.

    def shape_only(self) -> np.ndarray:
        return as_strided(np.empty(1, dtype=[]), self.shape, self.strides)

    def view_like(self, shape: Shape, strides: Shape) -> MetaArray:
        base = self if self.base is None else self.base
        return type(self)(self.tally, shape, self.dtype, strides, base)

    def with_base(self, base: Any) -> MetaArray:
        """Another array laid out like this one, that views `base`; or owns its bytes, for None."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), base=base, flags=self.flags)
        return other

    def view(self, dtype: Any) -> MetaArray:
        """The same bytes as another dtype of the same size."""
        view = self.view_like(self.shape, self.strides)
        view.dtype = np.dtype(dtype)
        return view

    def transpose(self, *axes: Any) -> MetaArray:
        layout = self.shape_only().transpose(*axes)
        return self.view_like(layout.shape, layout.strides)

    T = property(transpose)

    def swapaxes(self, a: int, b: int) -> MetaArray:
        layout = self.shape_only().swapaxes(a, b)
        return self.view_like(layout.shape, layout.strides)

    def squeeze(self, axes: Shape) -> MetaArray:
        return self.reshape(self.shape_only().squeeze(axes).shape)

    def reshape(self, *shape: Any) -> MetaArray:
        shape = np.empty(self.shape, dtype=[]).reshape(*shape).shape
        strides = _strides_of_view(self, shape)
        return self.copy().reshape(shape) if strides is None else self.view_like(shape, strides)

    def _indexed(self, key: tuple[Any, ...]) -> np.ndarray:
        """An array of 0-byte items that is laid out like `self[key]`."""
        if not _has_arrays(key):
            return self.shape_only()[key if ... in key else (*key, ...)]
        zeros = tuple(np.broadcast_to(0, k.shape) if isinstance(k, MetaArray) else k for k in key)
        return np.empty(self.shape, dtype=[])[zeros]

    def __getitem__(self, key: Any) -> MetaArray:
        key = key if isinstance(key, tuple) else (key,)
        layout = self._indexed(key)
        if _has_arrays(key):
            return self._pick(key, layout.shape, layout.base is not None and len(layout) > 1)
        return self.view_like(layout.shape, layout.strides)

    def __setitem__(self, key: Any, value: Any) -> None:
        key = key if isinstance(key, tuple) else (key,)
        np.broadcast_shapes(self._indexed(key).shape, getattr(value, "shape", ()))
        if _has_arrays(key):
            self._put(key, value)

    # New arrays. NumPy works out their dtypes on arrays of one item.

    def astype(self, dtype: Any, order: str = "C", copy: bool = True) -> MetaArray:
        return self.tally.new(self.shape, dtype) if copy or dtype != self.dtype else self

    def copy(self) -> MetaArray:
        return self.tally.new(self.shape, self.dtype)

    def _reduce(
        self, name: str, axis: Any = None, dtype: Any = None, keepdims: bool = False
    ) -> Any:
        axes = normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim)
        kept = [
            1 if i in axes else n for i, n in enumerate(self.shape) if keepdims or i not in axes
        ]
        if name.startswith("arg"):
            self._search(axes)
        dtype = dtype or getattr(np.ones(1, self.dtype), name)().dtype
        self.tally.count(self.size)
        return self.tally.new(tuple(kept), dtype)

    sum, mean = partialmethod(_reduce, "sum"), partialmethod(_reduce, "mean")
    max, argmax = partialmethod(_reduce, "max"), partialmethod(_reduce, "argmax")
    min, argmin = partialmethod(_reduce, "min"), partialmethod(_reduce, "argmin")
    any, all = partialmethod(_reduce, "any"), partialmethod(_reduce, "all")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, out: Any = None) -> MetaArray:
        arrays = [a for a in args if isinstance(a, MetaArray)]
        samples = (np.ones(1, a.dtype) if isinstance(a, MetaArray) else a for a in args)
        dtype = ufunc(*samples).dtype
        if ufunc is np.matmul:
            a, b = args
            if a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
                raise ValueError(f"matmul cannot multiply shapes {a.shape} and {b.shape}")
            batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
            shape = batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
            self.tally.count(2 * math.prod(shape) * a.shape[-1])
            return a._product(b, shape, dtype) if out is None else out[0]
        shape = np.broadcast_shapes(*(a.shape for a in arrays))
        self.tally.count(math.prod(shape))
        if out is not None:
            return out[0]
        result = self.tally.new(shape, dtype)
        result._lay_out_like(arrays)
        return result

    # NumPy's habits: what it allocates beside a result. CuPy has others.

    def _product(self, other: MetaArray, shape: Shape, dtype: np.dtype) -> MetaArray:
        """The result of `self @ other`."""
        return self.tally.new(shape, dtype)

    def _pick(self, key: Sequence[Any], shape: Shape, is_transposed: bool) -> MetaArray:
        """After a slice, it picks into a transposed array, which the engine then copies."""
        result = self.tally.new(shape, self.dtype)
        return result.copy() if is_transposed else result

    def _put(self, key: Sequence[Any], value: Any) -> None:
        """It writes through index arrays with no copy."""

    def _search(self, axes: Sequence[int]) -> None:
        """For argmax, it copies unless the axis is the last and is contiguous."""
        if not (self.flags.c_contiguous and self.ndim - 1 in axes):
            self.copy()

    def _lay_out_like(self, operands: Sequence[MetaArray]) -> None:
        """A ufunc's result is transposed if all of its operands are."""
        if all(_is_transposed(a) and a.shape == self.shape for a in operands):
            self.strides = _packed_like(operands[0], self.itemsize)


class CuPyMetaArray(MetaArray):
    """Counts what CuPy would spend: it overrides each habit of NumPy's."""

    def _product(self, other: Any, shape: Shape, dtype: np.dtype) -> MetaArray:
        """cuBLAS takes one matrix in either order, and a batch only in C order, as float32."""
        is_batch = max(self.ndim, other.ndim) > 2
        wide = np.promote_types(dtype, np.float32) if is_batch and dtype.kind in FLOATS else dtype
        copies = [x.astype(wide) for x in (self, other) if not x._suits_cublas(wide, is_batch)]
        result = self.tally.new(shape, wide).astype(dtype, copy=False)
        del copies  # they were alive until now
        return result

    def _suits_cublas(self, dtype: np.dtype, is_batch: bool) -> bool:
        in_order = self.flags.c_contiguous or (not is_batch and self.T.flags.c_contiguous)
        return self.dtype == dtype and in_order

    def _flat_index(self, key: Sequence[Any]) -> MetaArray | None:
        """Several index arrays are first made into one, of int64."""
        shapes = [part.shape for part in key if isinstance(part, MetaArray)]
        return self.tally.new(np.broadcast_shapes(*shapes), np.int64) if shapes[1:] else None

    def _pick(self, key: Sequence[Any], shape: Shape, is_transposed: bool) -> MetaArray:
        index = self._flat_index(key)
        result = self.tally.new(shape, self.dtype)
        del index
        return result

    def _put(self, key: Sequence[Any], value: Any) -> None:
        index = self._flat_index(key)
        if isinstance(value, MetaArray):
            value.astype(self.dtype, copy=False)
        del index

    def _search(self, axes: Sequence[int]) -> None:
        """It searches along any axis with no copy."""

    def _lay_out_like(self, operands: Sequence[MetaArray]) -> None:
        """Its results are always in C order."""


def _has_arrays(key: Sequence[Any]) -> bool:
    return any(isinstance(part, MetaArray) for part in key)


def _is_transposed(array: MetaArray) -> bool:
    strides = [abs(s) for n, s in zip(array.shape, array.strides) if n > 1 and s]
    return strides != sorted(strides, reverse=True)


def _packed_like(array: MetaArray, itemsize: int) -> Shape:
    strides = [0] * array.ndim
    for axis in sorted(range(array.ndim), key=lambda axis: abs(array.strides[axis])):
        strides[axis] = itemsize
        itemsize *= array.shape[axis]
    return tuple(strides)


def _strides_of_view(array: MetaArray, shape: Shape) -> Shape | None:
    """The strides that walk `array`'s items in order as `shape`; None if it takes a copy."""
    if array.size == 0:
        return (array.itemsize,) * len(shape)
    axes = [(n, stride) for n, stride in zip(array.shape, array.strides) if n != 1]
    strides: list[int] = []
    left, stride = 1, array.itemsize  # a run of `left` evenly spaced items is still to be used
    for n in reversed(shape):
        while left % n:
            length, spacing = axes.pop()
            if left == 1:
                stride = spacing
            elif spacing != stride * left:
                return None
            left *= length
        strides.append(stride)
        left, stride = left // n, stride * n
    return tuple(reversed(strides))
