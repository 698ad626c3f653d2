"""Functions that make tensors. Each takes the keywords `dtype`, `device` and `requires_grad`."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigrad.backends import Array, Backend, Shape, devices, mode
from minigrad.backends.dtypes import FLOATS, is_real
from minigrad.core import Op, Tensor, apply
from minigrad.errors import ShapeError
from minigrad.ops.arguments import as_shape, check_range, common_dtype
from minigrad.ops.host import Upload, upload
from minigrad.ops.random import next_seed
from minigrad.ops.sharing import stands_for

DRAWS = 4096  # random numbers at a time


def tensor(data: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """A tensor with a copy of `data`. Python's floats become float32; an array keeps its dtype.

    >>> mg.tensor([[1.0, 2.0]], requires_grad=True)
    tensor([[1., 2.]], requires_grad=True)
    """
    array = np.asarray(data)
    if not is_real(array.dtype):
        raise TypeError(
            f"A tensor holds real numbers or bools, not {array.dtype}. Convert the data."
        )
    if dtype is None:
        of_python = {"f": np.float32, "i": np.int64}  # NumPy's own integers may have 32 bits
        is_typed = hasattr(data, "dtype") or (array.dtype != float and array.dtype != int)
        dtype = array.dtype if is_typed else of_python[array.dtype.kind]
    return upload(array, dtype, device).requires_grad_(requires_grad)


def from_numpy(array: np.ndarray) -> Tensor:
    """A tensor with a copy of an array, on the current device.

    In PyTorch the two are one. So that they cannot drift apart unseen, neither can be changed in
    place while the other lives. `mg.tensor(array)` makes a copy that is free of the array.
    """
    x = tensor(array)
    if not isinstance(array, np.ndarray):
        return x
    if array.flags.writeable:
        array.flags.writeable = False
        weakref.finalize(x._array, _thaw, weakref.ref(array))
    return stands_for(x, array.base if isinstance(array.base, np.ndarray) else array)


def _thaw(reference: weakref.ref[np.ndarray]) -> None:
    if (array := reference()) is not None:
        array.flags.writeable = True


@dataclass
class Full(Op):
    shape: Shape
    value: float
    dtype: np.dtype

    def forward(self, xp: Backend) -> Array:
        return xp.full(self.shape, self.value, self.dtype)

    def _signature(self) -> Any:
        return Full, self.shape, self.dtype


def _make(op: Full | Upload, device: Any = None, requires_grad: bool = False) -> Tensor:
    if min(op.shape, default=0) < 0:
        raise ShapeError(f"A shape has lengths of 0 or more, but got {op.shape}.")
    return mode.scope.run(op, (), devices.device(device))[0].requires_grad_(requires_grad)


def full(size: Sequence[int], fill_value: float, dtype: Any = None, **options: Any) -> Tensor:
    """A tensor with one value everywhere."""
    value = np.asarray(fill_value).item()
    dtype = common_dtype(value) if dtype is None else np.dtype(dtype)
    check_range(value, dtype)
    value = float(value) if dtype.kind in FLOATS else value
    return _make(Full(as_shape([size]), value, dtype), **options)


def zeros(*size: Any, **options: Any) -> Tensor:
    """A tensor of zeros."""
    return full(as_shape(size), 0.0, **options)


def ones(*size: Any, **options: Any) -> Tensor:
    """A tensor of ones."""
    return full(as_shape(size), 1.0, **options)


def empty(*size: Any, **options: Any) -> Tensor:
    """A tensor to be filled in later. Here it holds zeros, so that a slip repeats."""
    return zeros(*size, **options)


def _like(x: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    return {"dtype": x.dtype, "device": x.device} | given


def zeros_like(x: Tensor, **options: Any) -> Tensor:
    """`zeros`, with x's shape, dtype and device."""
    return zeros(x.shape, **_like(x, options))


def ones_like(x: Tensor, **options: Any) -> Tensor:
    """`ones`, with x's shape, dtype and device."""
    return ones(x.shape, **_like(x, options))


def empty_like(x: Tensor, **options: Any) -> Tensor:
    """`empty`, with x's shape, dtype and device."""
    return empty(x.shape, **_like(x, options))


def full_like(x: Tensor, fill_value: float, **options: Any) -> Tensor:
    """`full`, with x's shape, dtype and device."""
    return full(x.shape, fill_value, **_like(x, options))


def rand_like(x: Tensor, **options: Any) -> Tensor:
    """`rand`, with x's shape, dtype and device."""
    return rand(x.shape, **_like(x, options))


def randn_like(x: Tensor, **options: Any) -> Tensor:
    """`randn`, with x's shape, dtype and device."""
    return randn(x.shape, **_like(x, options))


def new_zeros(x: Tensor, *size: Any, **options: Any) -> Tensor:
    """`mg.zeros`, with x's dtype and device."""
    return zeros(*size, **_like(x, options))


def new_ones(x: Tensor, *size: Any, **options: Any) -> Tensor:
    """`mg.ones`, with x's dtype and device."""
    return ones(*size, **_like(x, options))


def new_empty(x: Tensor, *size: Any, **options: Any) -> Tensor:
    """`mg.empty`, with x's dtype and device."""
    return empty(*size, **_like(x, options))


def new_full(x: Tensor, size: Any, fill_value: float, **options: Any) -> Tensor:
    """`mg.full`, with x's dtype and device."""
    return full(size, fill_value, **_like(x, options))


def new_tensor(x: Tensor, data: Any, **options: Any) -> Tensor:
    """`mg.tensor`, with x's dtype and device."""
    return tensor(data, **_like(x, options))


@dataclass
class Range(Op):
    bounds: tuple[float, ...]

    def forward(self, xp: Backend) -> Array:
        return xp.arange(*self.bounds)

    def _signature(self) -> Any:
        return Range, repr(self.bounds)  # 1 equals 1.0, but gives another dtype


def arange(
    *bounds: float,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    **named: float,
) -> Tensor:
    """Evenly spaced numbers, with the arguments of `range`: `start`, `end` and `step`."""
    names = ["end"] if len(bounds) == 1 and "end" not in named else ["start", "end", "step"]
    given = {"start": 0, "step": 1} | dict(zip(names, bounds)) | named
    if len(bounds) > 3 or given.keys() != {"start", "end", "step"} or not given["step"]:
        raise TypeError("Call arange(end) or arange(start, end, step), with a step that is not 0.")
    bounds = tuple(np.asarray(given[name]).item() for name in ("start", "end", "step"))
    with devices.device(device):
        values = apply(Range(bounds)).to(common_dtype(*bounds) if dtype is None else dtype)
    return values._label("input").requires_grad_(requires_grad)


def draw(sample: Callable[..., Any], shape: Shape, dtype: Any = None, **options: Any) -> Tensor:
    """A tensor that `sample(rng, count)` draws on the host, so every device gets the same numbers.

    It draws a few at a time, so that nothing large is allocated beside the result.
    """
    seed, dtype = next_seed(), np.dtype(np.float32 if dtype is None else dtype)

    def make() -> np.ndarray:
        rng, values = np.random.default_rng(seed), np.empty(shape, dtype)
        for start in range(0, values.size, DRAWS):
            values.reshape(-1)[start : start + DRAWS] = sample(rng, min(DRAWS, values.size - start))
        return values

    return _make(Upload(make, shape, dtype), **options)


def rand(*size: Any, **options: Any) -> Tensor:
    """Uniform random numbers from 0 to 1."""
    dtype = np.dtype(options.get("dtype") or np.float32)
    if dtype.kind in "biu":
        raise TypeError(f"rand makes floats, not {dtype}. For integers, use `randint`.")
    top = {"float16": 1 - 2**-11, "bfloat16": 1 - 2**-8}.get(dtype.name, 1)  # never round to 1
    return draw(lambda rng, n: rng.random(n, np.float32).clip(max=top), as_shape(size), **options)


def randn(*size: Any, **options: Any) -> Tensor:
    """Normal random numbers, with mean 0 and variance 1."""
    return draw(lambda rng, n: rng.standard_normal(n, np.float32), as_shape(size), **options)


def randint(*arguments: Any, size: Any = None, dtype: Any = np.int64, **options: Any) -> Tensor:
    """Random integers: `randint(high, size)` or `randint(low, high, size)`, without `high`."""
    *bounds, size = arguments if size is None else (*arguments, size)
    low, high = [0, *bounds][-2:] if bounds else (0, 0)
    if low >= high:
        raise ValueError("Call randint(high, size) or randint(low, high, size), with low < high.")
    return draw(lambda rng, n: rng.integers(low, high, n), as_shape([size]), dtype, **options)


def randperm(n: int, dtype: Any = np.int64, **options: Any) -> Tensor:
    """The integers below `n`, shuffled."""
    seed = next_seed()

    def make() -> np.ndarray:
        values = np.arange(n, dtype=dtype)
        np.random.default_rng(seed).shuffle(values)
        return values

    return _make(Upload(make, (n,), np.dtype(dtype)), **options)
