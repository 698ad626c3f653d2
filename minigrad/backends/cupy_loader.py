"""Import CuPy and try it, so that whatever is missing shows now and not in mid-lesson."""

import importlib
import textwrap
import warnings
from typing import Any

from minigrad.errors import DeviceError

INSTALL = (
    "Install the course again with [cuda12] or [cuda13] after its wheel or folder, whichever CUDA "
    'version `nvidia-smi` shows, as in `pip install ".[cuda13]"`'
)


def load_cupy() -> Any:
    """The `cupy` module, once it has run a kernel and a matrix product. Else a `DeviceError`."""
    try:
        cupy = importlib.import_module("cupy")
    except Exception as error:  # in a conda environment that is not active, even a TypeError
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            raise _unusable(f"CuPy is not installed. {INSTALL}") from None
        cure = f"With conda, activate the environment first; otherwise uninstall CuPy. {INSTALL}"
        raise _unusable(f"CuPy fails to import ({_summary(error)}). {cure}") from error
    try:
        cupy.cuda.runtime.getDeviceCount()  # the import succeeds even with no driver
    except Exception as error:
        cure = "It needs an NVIDIA GPU, and a driver that `nvidia-smi` can talk to"
        raise _unusable(f"CuPy finds no GPU ({_summary(error)}). {cure}") from error
    try:
        task = "run a kernel, which takes NVRTC and the CUDA headers"
        ones = cupy.ones((2, 2), "float16").astype("float32")  # only float16 needs the headers
        task = "multiply matrices, which takes cuBLAS"
        (ones @ ones).get()
    except Exception as error:
        package = f"cupy-cuda{cupy.cuda.runtime.runtimeGetVersion() // 1000}x[ctk]"
        cure = f'`pip install "{package}"` or `conda install -c conda-forge cupy` installs them all'
        cause = f"There is a GPU, but CuPy cannot {task} ({_summary(error)}). {cure}"
        warnings.warn(f'{cause}. Until then, "auto" is the cpu.', stacklevel=1)
        raise _unusable(cause) from error
    return cupy


def _unusable(cause: str) -> DeviceError:
    return DeviceError(f'The device "cuda" is unusable. {cause}. Or use "cpu" or "auto".')


def _summary(error: Exception) -> str:
    return textwrap.shorten(f"{type(error).__name__}: {error}", 200)  # some list whole folders
