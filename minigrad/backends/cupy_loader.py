"""Import CuPy and try it, so that whatever is missing shows now and not in mid-lesson."""

import importlib
import textwrap
import warnings
from typing import Any

from minigrad.backends.pool import is_out_of_memory
from minigrad.errors import DeviceError, how_to_install


def load_cupy() -> Any:
    """The `cupy` module, once it has run a kernel and a matrix product. Else a `DeviceError`."""
    try:
        cupy = importlib.import_module("cupy")
    except Exception as error:  # in a conda environment that is not active, even a TypeError
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            raise _unusable(f"CuPy is not installed. {_install()}") from None
        cure = f"With conda, activate the environment first; otherwise uninstall CuPy. {_install()}"
        raise _unusable(f"CuPy fails to import ({_summary(error)}). {cure}") from error
    try:
        cupy.cuda.runtime.getDeviceCount()  # the import succeeds even with no driver
    except Exception as error:
        cure = "It needs an NVIDIA GPU, and a driver that `nvidia-smi` can talk to."
        if 12_000 <= cupy.cuda.runtime.driverGetVersion() < 13_000:
            cure += f" If CuPy is for CUDA 13, this driver is too old. {_use_cuda_12()}"
        raise _unusable(f"CuPy finds no GPU ({_summary(error)}). {cure}") from error
    try:
        task = "run a kernel, which takes NVRTC and the CUDA headers"
        ones = cupy.ones((2, 2), "float16").astype("float32")  # only float16 needs the headers
        task = "multiply matrices, which takes cuBLAS"
        (ones @ ones).get()
    except Exception as error:
        cause = f"There is a GPU, but CuPy cannot {task} ({_summary(error)}). {_cure(cupy, error)}"
        warnings.warn(f'{cause} Until then, "auto" is the cpu.', stacklevel=1)
        raise _unusable(cause) from error
    return cupy


def _cure(cupy: Any, error: Exception) -> str:
    if is_out_of_memory(error):
        return "Its memory is full. Close the notebooks and programs that `nvidia-smi` lists."
    version = cupy.cuda.runtime.runtimeGetVersion() // 1000
    if version >= 13 and int(cupy.cuda.Device().compute_capability) < 75:
        return f"CUDA 13 cannot use a card below compute capability 7.5. {_use_cuda_12()}"
    package = f"cupy-cuda{version}x[ctk]"
    return f'`pip install "{package}"` or `conda install -c conda-forge cupy` installs them all.'


def _install() -> str:
    return (
        f"{how_to_install('cuda13')} Write cuda12 instead if `nvidia-smi` shows CUDA 12, or if the "
        "card is below compute capability 7.5, as the GTX 10 series, the P100 and the V100 are."
    )


def _use_cuda_12() -> str:
    conda = "With conda, run `conda install -c conda-forge cupy cuda-version=12`."
    return f"{conda} With pip, uninstall cupy-cuda13x. {how_to_install('cuda12')}"


def _unusable(cause: str) -> DeviceError:
    return DeviceError(f'The device "cuda" is unusable. {cause} Or use "cpu" or "auto".')


def _summary(error: Exception) -> str:
    return textwrap.shorten(f"{type(error).__name__}: {error}", 200)  # some list whole folders
