"""The real CuPy on a machine with no GPU.

Switch it on for any command with `PYTHONPATH=tests/cuda`, or call `install()` before anything
imports CuPy. Arrays, type promotion, indexing, fusion, the text of each kernel, the memory pool
and its hooks are then CuPy's own. Only what lies beneath CuPy is replaced:

    runtime.py, runtime.cpp   CUDA's runtime and driver: memory, copies and launches
    kernels.py, kernel.h      the compiler: g++ builds each kernel for the CPU
    threads.cpp               a block's threads, which take turns between barriers
    cublas.py, cub.py         matrix products and whole-row reductions, by NumPy
    nvrtc.py                  NVIDIA's real compiler, as a check on the kernels that we write
    calls.py                  the record of what was asked of the device, and dry mode
    build.py                  what must be installed, and the cache of compiled files

What it cannot show:

- Time. Nothing here takes as long as it does on a card.
- Races. Threads and kernels run one after another, so atomic additions have a fixed order.
- A card's last bits. A card fuses multiply-adds, flushes float32 subnormals to zero, and has its
  own `exp` and `log`. cuBLAS and CUB add in other orders than NumPy.
- Memory outside the pool's arrays: the context, streams, kernels' code, and cuBLAS's and CUB's
  workspaces. Nor the gaps in the pages that a card shares among blocks of 1 MiB or less.
- A host pointer passed to a kernel, since host and device memory are the same.
- CUB's block reductions, which CuPy prefers on a card. Its general reduction kernel runs instead.
- Complex numbers, sorting, warp shuffles, cuRAND and the other libraries. These raise.
"""

import sys

from . import build, cub, cublas, kernels, runtime
from .calls import Calls, dry, record
from .runtime import OverlappingCopyError, card

__all__ = ["Calls", "OverlappingCopyError", "card", "dry", "install", "is_installed", "record"]

_installed = False


def is_installed() -> bool:
    """Whether this process's CuPy runs on the CPU."""
    return _installed


def install() -> None:
    """Put the CPU beneath CuPy, for the rest of this process. A second call does nothing."""
    global _installed
    if _installed:
        return
    if "cupy" in sys.modules:
        raise RuntimeError("Call cupy_on_cpu.install() before anything imports CuPy.")
    build.check_requirements()
    runtime.install()
    cub.install()
    cublas.install()
    kernels.install()
    _installed = True
