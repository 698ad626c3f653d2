"""The meta backends: the part of NumPy's namespace that kernels use, on arrays with no bytes."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from minigrad.backends.cupy import CuPyBackend
from minigrad.backends.fusion import Kernel, fused
from minigrad.backends.meta_array import CuPyMetaArray, MetaArray, Tally
from minigrad.backends.numpy import Array, Backend, Formula, Shape
from minigrad.backends.windows import Window
from minigrad.errors import DeviceError


class MetaBackend(Backend):
    """Runs a kernel for its shapes and its cost, which `tally` adds up."""

    array_type = MetaArray

    def __init__(self, chunk_bytes: int = Backend.chunk_bytes) -> None:
        self.chunk_bytes, self.tally = chunk_bytes, Tally(self.array_type)

    def __getattr__(self, name: str) -> Any:
        value = getattr(np, name)
        if name in vars(MetaArray):  # xp.sum(x) is x.sum()
            return lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs)
        if callable(value) and not isinstance(value, np.ufunc | type):
            raise DeviceError(
                f"The meta backend, which measures every `mg.Op`, has no `xp.{name}`. Build it "
                "from ufuncs, reductions and indexing, or write an `mg.autograd.Function`."
            )
        return value

    def upload(self, make: Callable[[], np.ndarray], shape: Shape, dtype: np.dtype) -> Array:
        return self.empty(shape, dtype)

    def runs(self, count: int, size: int, alike: bool) -> Iterator[slice]:
        """Of runs that are alike: the first, one that stands for all in the middle, the last."""
        starts = range(0, count, size)
        if not alike or len(starts) <= 3:
            yield from super().runs(count, size, alike)
            return
        yield slice(0, size)
        self.tally.repeats *= len(starts) - 2
        yield slice(size, 2 * size)
        self.tally.repeats //= len(starts) - 2
        yield slice(starts[-1], count)

    def refuse(self, wrong: Array, values: Array, message: str, error: Any = IndexError) -> None:
        """There are no values to check."""

    def scatter_add(self, target: Array, index: Any, values: Array) -> None:
        target[index] = values
        self.tally.count(values.size)

    def empty(self, shape: Shape | int, dtype: Any = float) -> MetaArray:
        return self.tally.new((shape,) if isinstance(shape, int) else shape, dtype)

    def empty_like(self, x: MetaArray, dtype: Any = None) -> MetaArray:
        return self.empty(x.shape, dtype or x.dtype)

    zeros, ones, zeros_like, ones_like = empty, empty, empty_like, empty_like

    def full(self, shape: Shape, value: float, dtype: Any) -> MetaArray:
        return self.empty(shape, dtype)

    def arange(self, *bounds: float, dtype: Any = None) -> MetaArray:
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        return self.empty(max(0, math.ceil((stop - start) / step)), dtype or type(sum(bounds)))

    def broadcast_to(self, x: MetaArray, shape: Shape) -> MetaArray:
        layout = np.broadcast_to(x.shape_only(), shape)
        return x.view_like(layout.shape, layout.strides)

    def expand_dims(self, x: MetaArray, axes: Shape) -> MetaArray:
        return x.reshape(np.expand_dims(x.shape_only(), axes).shape)

    def where(self, condition: Array, a: Array, b: Array) -> MetaArray:
        shape = np.broadcast_shapes(*(getattr(x, "shape", ()) for x in (condition, a, b)))
        return self.empty(shape, np.result_type(*(getattr(x, "dtype", x) for x in (a, b))))


class CuPyMetaBackend(MetaBackend):
    """Predicts `CuPyBackend`, on a machine that need not have CuPy."""

    like, array_type, image_axes = "cuda", CuPyMetaArray, CuPyBackend.image_axes

    def __init__(self, chunk_bytes: int = CuPyBackend.chunk_bytes) -> None:
        super().__init__(chunk_bytes)

    def _count(self, kernel: Kernel, arguments: Sequence[Any]) -> Shape:
        """Add a fused kernel's steps to the tally, and return the shape that it runs over."""
        shapes = [x.shape for x in arguments if isinstance(x, MetaArray)]
        shape = np.broadcast_shapes(*shapes)
        self.tally.count(math.prod(shape) * (len(kernel.lines) - len(shapes) - len(kernel.outputs)))
        return shape

    def fuse(self, formula: Formula, *arguments: Any) -> None:
        if kernel := fused(formula, arguments):
            self._count(kernel, arguments)
        else:
            super().fuse(formula, *arguments)

    def sum_of(self, formula: Formula, *arguments: Any, axis: int) -> Array:
        if not (kernel := fused(formula, arguments)):
            return super().sum_of(formula, *arguments, axis=axis)
        terms = self.empty((), arguments[0].dtype)
        return self.broadcast_to(terms, self._count(kernel, arguments)).sum(axis, keepdims=True)

    def unfold(self, window: Window, x: Array) -> Array:
        return self.empty(window.columns_shape(self, x.shape), x.dtype)

    def fold(self, window: Window, columns: Array, out: Array) -> None:
        self.tally.count(columns.size)
