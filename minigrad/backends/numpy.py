"""The cpu backend: NumPy's namespace, and the few things that other devices do differently."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from minigrad.backends.dtypes import FLOATS
from minigrad.backends.windows import Window

Array: TypeAlias = Any  # a NumPy, CuPy or meta array
Shape: TypeAlias = tuple[int, ...]
Formula: TypeAlias = Callable[..., Any]  # takes (xp, *arguments), and works item by item
LONG_SUM = 1024  # terms


class Backend:
    """An array namespace. Names that are not defined here come from `module`."""

    module: ModuleType = np
    like = "cpu"  # the device whose memory use this backend has, or predicts
    chunk_bytes = 128 * 1024  # a few temporaries of this size fit in the processor's cache
    # The order in which windows work on (N, C, H, W) images. With the batch last, NumPy's inner
    # loops stay long even when the images are tiny.
    image_axes = 1, 2, 3, 0

    def __init__(self) -> None:
        vars(self).update({k: v for k, v in vars(self.module).items() if not hasattr(Backend, k)})

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)  # one that the module loads only when it is asked for

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function that makes arrays. A GPU chooses the memory that they take."""
        return function(*arguments)

    def upload(self, make: Callable[[], np.ndarray], shape: Shape, dtype: np.dtype) -> Array:
        """Bring the new host array `make()` to this device. Meta never calls `make`."""
        return make()

    def download(self, array: Array) -> np.ndarray:
        """A copy on the host."""
        return array.copy()

    def chunks(
        self, count: int, item_bytes: int, least_bytes: int = 0, alike: bool = False
    ) -> Iterator[slice]:
        """Cut `count` items into runs small enough that a kernel's temporaries cost little.

        `alike` promises that the loop does the same to every run, so meta need not make them all.
        """
        size = max(1, max(self.chunk_bytes, least_bytes) // max(1, item_bytes))
        return self.runs(count, size, alike)

    def runs(self, count: int, size: int, alike: bool) -> Iterator[slice]:
        """Slices of `size` items."""
        return (slice(start, min(start + size, count)) for start in range(0, count, size))

    def pieces(self, *arrays: Array, width: int = 1) -> Iterator[list[Array]]:
        """Walk arrays of one size together, a few rows of `width` items at a time.

        NumPy makes a temporary for each step of a formula. Piece by piece, those are small and
        stay in the cache. An array that is written to must be contiguous.
        """
        count = arrays[0].size // (width or 1)
        tables = [array.reshape(count, width) for array in arrays]
        for run in self.chunks(count, width * arrays[0].itemsize, alike=True):
            yield [table[run] for table in tables]

    def rows(self, *arrays: Array) -> Iterator[list[Array]]:
        """`pieces`, for an op that works along the last axis."""
        return self.pieces(*arrays, width=math.prod(arrays[0].shape[-1:]))

    def each(self, formula: Formula, *arrays: Array, out: Array = None) -> Array:
        """Fill `out`, or a new array, by `formula(xp, *arrays, out)`, a piece at a time."""
        x = arrays[0]
        out = self.empty(x.shape, x.dtype) if out is None else out
        if x.ndim and x.nbytes <= self.chunk_bytes:
            self.fuse(formula, *arrays, out)
        else:
            for piece in self.pieces(*arrays, out):
                self.fuse(formula, *piece)
        return out

    def total(self, x: Array, axes: Shape) -> Array:
        """The sum over some axes, which stay with length 1, in a dtype that is wide enough.

        In float16, 2048 + 1 is 2048. A long sum drifts in float32 too, unless it runs along the
        last axis, where NumPy adds in pairs.
        """
        wide = np.promote_types(x.dtype, np.float32) if x.dtype.kind in FLOATS else x.dtype
        if x.dtype.kind in FLOATS and x.size > LONG_SUM:
            in_pairs = x.ndim - 1 if x.flags.c_contiguous else None
            one_by_one = math.prod(x.shape[axis] for axis in axes if axis != in_pairs)
            wide = np.dtype(np.float64) if one_by_one > LONG_SUM else wide
        return x.sum(axis=axes, dtype=wide, keepdims=True)

    def fuse(self, formula: Formula, *arguments: Any) -> None:
        """Run a formula that changes some of its arguments. A GPU does so in a single kernel."""
        formula(self, *arguments)

    def sum_of(self, formula: Formula, *arguments: Any, axis: int) -> Array:
        """Sum what a formula returns, and keep the axis. A GPU never stores the terms."""
        terms = formula(self, *arguments)
        total = terms if terms.shape[axis] == 1 else self.total(terms, (axis,))
        return total.astype(terms.dtype, copy=False)

    def places(self, x: Array) -> Array:
        """Each item's number, counted row by row."""
        return self.arange(x.size, dtype=np.uint32).reshape(x.shape)

    def mask(self, x: Array, keep: Array, out: Array) -> None:
        """x where `keep`, and else 0. inf * 0 is nan and `where` is slow, so multiply raw bits."""
        self.multiply(x.view(f"i{x.itemsize}"), keep, out=out.view(f"i{x.itemsize}"))

    def unfold(self, window: Window, x: Array) -> Array:
        """A copy of every window of the images x ("im2col")."""
        taps = window.taps(self, x, 0)
        columns = self.empty(window.columns_shape(self, x.shape), x.dtype)
        for i, tap in enumerate(taps):
            columns[:, i] = tap
        return columns

    def fold(self, window: Window, columns: Array, out: Array) -> None:
        """The reverse of `unfold`: each pixel gets the sum over the windows that it was in."""
        inside, taps = window.canvas(self, out, 0)
        for i, tap in enumerate(taps):
            tap += columns[:, i]
        out[...] = inside

    def broadcast_to(self, x: Array, shape: Shape) -> Array:
        """NumPy's view is read-only, and other devices' are not. The engine guards them all."""
        view = self.module.broadcast_to(x, shape)
        if isinstance(view, np.ndarray):
            view.flags.writeable = True
        return view

    def refuse(self, wrong: Array, values: Array, message: str, error: Any = IndexError) -> None:
        """Raise if any of `values` is `wrong`. Unless it raises, one flag crosses to the host."""
        if wrong.any():
            raise error(message.format(self.download(values)[self.download(wrong)][0]))

    def scatter_add(self, target: Array, index: Any, values: Array) -> None:
        """`target[index] += values`, where an index that repeats adds each time."""
        self.module.add.at(target, index, values)

    def erf(self, x: Array) -> Array:
        """NumPy has no error function. For x > 0, it is 1 - exp(-x²) times a gentle curve."""
        t = 2 * ERF_SCALE / (ERF_SCALE + self.abs(x)) - 1  # from 1 at 0, to -1 at infinity
        highest, *others, constant = _erf_curve(degree=6 if x.itemsize < 8 else 16)
        curve = highest * t
        for coefficient in others:
            curve += coefficient
            curve *= t
        curve += constant
        return self.copysign(1 - curve * self.exp(-x * x), x)


ERF_SCALE = 3.5


@cache
def _erf_curve(degree: int) -> list[float]:
    """A polynomial in t for (1 - erf x) exp(x²), fitted to Python's exact but slow `erfc`."""
    x = np.linspace(0, 1, 100) ** 2 * 6  # beyond 6, erf is 1 in float64
    t, decay = 2 * ERF_SCALE / (ERF_SCALE + x) - 1, np.exp(-x * x)
    return np.polyfit(t, np.vectorize(math.erfc)(x) / decay, degree, w=decay**0.5).tolist()
