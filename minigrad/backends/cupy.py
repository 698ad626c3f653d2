"""The cuda backend. CuPy is imported only when the device is first asked for."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from minigrad.backends.cupy_loader import load_cupy
from minigrad.backends.fusion import Kernel, fused
from minigrad.backends.numpy import LONG_SUM, Array, Backend, Formula, Shape
from minigrad.backends.pool import SortedPool
from minigrad.backends.windows import Window


class CuPyBackend(Backend):
    """CuPy's namespace, on the current GPU."""

    like = "cuda"
    chunk_bytes = 64 * 1024 * 1024  # starting a kernel costs microseconds, so give each more to do
    image_axes = 1, 0, 2, 3  # so that neighbouring threads read neighbouring pixels

    def __init__(self) -> None:
        self.module = load_cupy()
        self.pool = SortedPool(self.module)
        self.compile = cache(self.module.ElementwiseKernel)
        super().__init__()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.pool.call(function, *arguments)

    def upload(self, make: Callable[[], np.ndarray], shape: Shape, dtype: np.dtype) -> Array:
        return self.module.asarray(make())

    def download(self, array: Array) -> np.ndarray:
        return self.call(self.module.asnumpy, array)  # which first packs a view, on the card

    def fuse(self, formula: Formula, *arguments: Any) -> None:
        if not (kernel := fused(formula, arguments)):
            return super().fuse(formula, *arguments)
        parts = _declare(kernel.inputs), _declare(kernel.outputs), "\n".join(kernel.lines)
        launch = self.compile(*parts, "minigrad_fused")
        launch(*kernel.inputs.values(), *kernel.outputs.values())

    def sum_of(self, formula: Formula, *arguments: Any, axis: int) -> Array:
        if not (kernel := fused(formula, arguments)):
            return super().sum_of(formula, *arguments, axis=axis)
        return self._add_up(kernel, axis, arguments[0].dtype)

    def total(self, x: Array, axes: Shape) -> Array:
        """CuPy's own sum gives a few long columns to a few threads, while the rest stand idle."""
        rows = math.prod(x.shape[: len(axes)])
        is_leading = axes == tuple(range(len(axes))) and len(axes) < x.ndim
        if not (is_leading and rows > LONG_SUM and x.dtype.char in "efd" and x.flags.c_contiguous):
            return super().total(x, axes)
        kernel = Kernel(lambda xp, x: x, [x.reshape(rows, x.size // rows)])
        total = self._add_up(kernel, 0, np.dtype(np.float64))
        return total.reshape((1,) * len(axes) + x.shape[len(axes) :])

    def _add_up(self, kernel: Kernel, axis: int, dtype: np.dtype) -> Array:
        """The sums of a kernel's results, down the columns of a table or along its rows."""
        arrays = {name: x for name, x in kernel.inputs.items() if isinstance(x, self.ndarray)}
        numbers = {name: x for name, x in kernel.inputs.items() if name not in arrays}
        shape = np.broadcast_shapes(*(x.shape for x in arrays.values()))
        count, length = shape[1 - axis], shape[axis]
        lanes = min(512 if axis else 64, 2 ** (length // 16).bit_length())
        block = 512  # with more threads, a long formula could run out of registers
        code = SUM.format(
            axis=axis,
            wide="double" if dtype == np.float64 or (axis == 0 and length > LONG_SUM) else "float",
            loads=" ".join(f"const auto {name} = {name}_table[at];" for name in arrays),
            steps="\n".join(kernel.lines),
            term=kernel.result,
        )
        inputs = [f"raw {_name_of(x.dtype)} {name}_table" for name, x in arrays.items()]
        inputs += [f"{_name_of(x.dtype)} {name}" for name, x in numbers.items()]
        declared = ", ".join([*inputs, "int64 count, int64 length, int32 lanes"])
        launch = self.compile(declared, "raw F total", code, "minigrad_sum", reduce_dims=False)
        tables = [x if x.shape == shape else self.broadcast_to(x, shape) for x in arrays.values()]
        total = self.empty((count, 1) if axis else (1, count), dtype)
        threads = math.ceil(count * lanes / block) * block
        sizes = count, length, lanes
        launch(*tables, *numbers.values(), *sizes, total, size=threads, block_size=block)
        return total

    def unfold(self, window: Window, x: Array) -> Array:
        columns = self.empty(window.columns_shape(self, x.shape), x.dtype)
        launch = self.compile(GEOMETRY, "raw F out", UNFOLD, "minigrad_unfold")
        launch(x, *_geometry(window, x.shape), columns, size=columns[:, 0].size)
        return columns

    def fold(self, window: Window, columns: Array, out: Array) -> None:
        launch = self.compile(GEOMETRY, "F out", FOLD, "minigrad_fold")
        launch(columns, *_geometry(window, out.shape), out)


@cache
def _name_of(dtype: np.dtype) -> str:
    return dtype.name  # which NumPy works out anew each time, and slowly


def _declare(parameters: dict[str, Any]) -> str:
    return ", ".join(f"{_name_of(x.dtype)} {name}" for name, x in parameters.items())


def _geometry(window: Window, shape: Shape) -> Shape:
    pairs = window.kernel, window.stride, window.padding, window.dilation
    return *shape, *window.result_size(shape), *(n for pair in pairs for n in pair)


# Each of `count` sums has `length` terms, and a team of `lanes` threads. Each thread adds up a
# share, and then the team adds the shares in pairs. Neighbouring threads read neighbouring items.
SUM = """
    __shared__ {wide} shares[512];
    const int t = threadIdx.x, teams = blockDim.x / lanes, next_lane = {axis} ? 1 : teams;
    const int lane = t / next_lane % lanes;
    const long long mine = (long long)blockIdx.x * teams + ({axis} ? t / lanes : t % teams);
    {wide} share = 0;
    #pragma unroll 8
    for (long long k = mine < count ? lane : length; k < length; k += lanes) {{
        const long long at[] = {{{axis} ? mine : k, {axis} ? k : mine}};
        {loads}
        {steps}
        share += {term};
    }}
    shares[t] = share;
    for (int gap = lanes / 2; gap > 0; gap /= 2) {{
        __syncthreads();
        if (lane < gap) shares[t] += shares[t + gap * next_lane];
    }}
    if (lane == 0 && mine < count) total[mine] = shares[t];
"""

# The images are (N, C, H, W), and their windows have R x S places. K is the kernel's size, T the
# stride, P the padding and D the dilation, each down and across. The columns are
# (C, KH, KW, N, R, S). A GPU divides slowly, so each thread does much with the place that it finds.
GEOMETRY = """raw F source, int32 N, int32 C, int32 H, int32 W, int32 R, int32 S,
    int32 KH, int32 KW, int32 TH, int32 TW, int32 PH, int32 PW, int32 DH, int32 DW"""
UNFOLD = """  // Thread i copies one window of one channel.
    unsigned int rest = i;
    const int s = rest % S, r = (rest /= S) % R, n = (rest /= R) % N, c = rest / N;
    int at = ((c * KH * KW * N + n) * R + r) * S + s;
    for (int kh = 0; kh < KH; kh++) for (int kw = 0; kw < KW; kw++, at += N * R * S) {
        const int h = r * TH + kh * DH - PH, w = s * TW + kw * DW - PW;
        const bool is_inside = 0 <= h && h < H && 0 <= w && w < W;
        out[at] = is_inside ? source[((n * C + c) * H + h) * W + w] : F(0);
    }
"""
FOLD = """  // Thread i adds up what one pixel gets from the windows that it was in.
    unsigned int rest = i;
    const int w = rest % W, h = (rest /= W) % H, c = (rest /= H) % C, n = rest / C;
    F total = 0;
    for (int kh = 0; kh < KH; kh++) {
        const int down = h + PH - kh * DH, r = TH == 1 ? down : down / TH;
        if (down < 0 || r * TH != down || r >= R) continue;
        for (int kw = 0; kw < KW; kw++) {
            const int across = w + PW - kw * DW, s = TW == 1 ? across : across / TW;
            if (across >= 0 && s * TW == across && s < S)
                total += source[((((c * KH + kh) * KW + kw) * N + n) * R + r) * S + s];
        }
    }
    out = total;
"""
