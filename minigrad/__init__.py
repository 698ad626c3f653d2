"""A small autograd engine that shows where training memory goes, and gets it back."""

from typing import Any as _Any

import numpy as _np

from minigrad import amp, autograd, distributed, models, nn, optim, planners, utils
from minigrad.amp import autocast
from minigrad.backends import dtypes as _dtypes
from minigrad.backends.devices import cuda, device, get_default_device, set_default_device
from minigrad.backends.sizes import format_size
from minigrad.core import Op, Tensor, apply
from minigrad.core.switches import enable_grad, inference_mode, is_grad_enabled, no_grad
from minigrad.errors import DeviceError, GraphError, OutOfMemoryError, ShapeError
from minigrad.errors import missing as _missing
from minigrad.memory.limit import memory_allocated, memory_limit
from minigrad.memory.recorder import MemoryTape
from minigrad.memory.tape import Tape
from minigrad.ops import methods as _methods
from minigrad.ops.arithmetic import add, div, maximum, minimum, mul, neg, pow, sub
from minigrad.ops.casts import clone
from minigrad.ops.composed import (
    bmm,
    multinomial,
    outer,
    repeat_interleave,
    rsqrt,
    square,
    t,
    topk,
    unbind,
)
from minigrad.ops.creation import (
    arange,
    empty,
    empty_like,
    from_numpy,
    full,
    full_like,
    ones,
    ones_like,
    rand,
    rand_like,
    randint,
    randn,
    randn_like,
    randperm,
    tensor,
    zeros,
    zeros_like,
)
from minigrad.ops.elementwise import abs, clamp, cos, exp, log, relu, sigmoid, sin, sqrt, tanh
from minigrad.ops.indexing import chunk, gather, split
from minigrad.ops.leaves import detach
from minigrad.ops.linear import matmul
from minigrad.ops.logic import (
    allclose,
    eq,
    equal,
    ge,
    gt,
    isfinite,
    isnan,
    le,
    lt,
    masked_fill,
    ne,
    tril,
    triu,
    where,
)
from minigrad.ops.random import get_rng_state, manual_seed, set_rng_state
from minigrad.ops.reductions import (
    all,
    amax,
    amin,
    any,
    argmax,
    argmin,
    max,
    mean,
    min,
    norm,
    std,
    sum,
    var,
)
from minigrad.ops.shapes import (
    cat,
    flatten,
    numel,
    permute,
    reshape,
    squeeze,
    stack,
    transpose,
    unsqueeze,
)
from minigrad.ops.softmax import log_softmax, softmax
from minigrad.ops.writes import fill_, zero_
from minigrad.optim.merge import GradientMerge
from minigrad.optim.scaler import GradScaler
from minigrad.planners.plan import Plan
from minigrad.remat.checkpoint import checkpoint, checkpoint_sequential
from minigrad.remat.sublinear import sublinear
from minigrad.storage import pickles as _pickles
from minigrad.storage.weights import load, save
from minigrad.toolbox.arena import Arena
from minigrad.toolbox.batch import largest_batch
from minigrad.toolbox.swap import swap

__version__ = "0.2.0"

float16 = half = _np.dtype("float16")
float32 = float = _np.dtype("float32")
float64 = double = _np.dtype("float64")
int64 = long = _np.dtype("int64")
int8, int16, int32, uint8, bool = map(_np.dtype, ("int8", "int16", "int32", "uint8", "bool"))


def __getattr__(name: str) -> _Any:
    """`mg.bfloat16` exists only with `ml_dtypes`. Without it, say so."""
    return _dtypes.bfloat16() if name == "bfloat16" else _missing("minigrad")(name)


__all__ = [
    # Tensors
    "Tensor", "allclose", "arange", "cat", "equal", "from_numpy", "full", "ones", "ones_like",
    "rand", "randint", "randn", "randperm", "stack", "tensor", "where", "zeros", "zeros_like",
    "empty", "empty_like", "full_like", "rand_like", "randn_like",
    "float16", "float32", "float64", "int8", "int16", "int32", "int64", "long", "uint8",
    # Switches
    "cuda", "device", "enable_grad", "get_default_device", "get_rng_state", "is_grad_enabled",
    "inference_mode", "manual_seed", "no_grad", "set_default_device", "set_rng_state",
    # Seeing memory
    "MemoryTape", "Tape", "format_size", "largest_batch", "memory_allocated", "memory_limit",
    # Getting it back
    "GradientMerge", "Plan", "checkpoint", "checkpoint_sequential", "sublinear", "planners",
    "Arena", "GradScaler", "autocast", "distributed", "swap",
    # Building and extending
    "Op", "apply", "autograd", "load", "models", "nn", "optim", "save", "utils",
    # Errors
    "DeviceError", "GraphError", "OutOfMemoryError", "ShapeError",
]  # fmt: skip
if _dtypes.HAS_BFLOAT16:
    __all__ += ["bfloat16"]
