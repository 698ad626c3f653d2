"""The 16-bit floats. NumPy has float16, and gets bfloat16 from the optional package `ml_dtypes`."""

from importlib.util import find_spec

import numpy as np

from minigrad.errors import require

HAS_BFLOAT16 = find_spec("ml_dtypes") is not None
FLOATS = "fV"  # the values of `dtype.kind` for floats. NumPy gives "V" to a dtype from outside.


def is_half(dtype: np.dtype) -> bool:
    """Whether it is float16 or bfloat16: enough to store numbers, but not to add many up."""
    return dtype.itemsize == 2 and dtype.kind in FLOATS


def is_real(dtype: np.dtype) -> bool:
    """Whether a tensor can hold it."""
    return dtype.kind in "biuf" or dtype.name == "bfloat16"


def bfloat16() -> np.dtype:
    """The dtype. NumPy knows it by name only after the first call, which imports the package."""
    return np.dtype(require("ml_dtypes", "weights").bfloat16)
