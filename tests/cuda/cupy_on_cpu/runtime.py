"""CUDA's runtime and driver: a device whose memory is the host's.

CuPy reaches CUDA through two Cython modules. Each lists the addresses of its C functions in
`__pyx_capi__`, and CuPy's other modules copy those addresses as they are imported. So changing the
list before `import cupy` sends all their calls to runtime.cpp, and from there to this file.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from . import build, calls, kernels

ALIGNMENT = 512
TO_DEVICE, TO_HOST = 1, 2  # cudaMemcpyKind
OUT_OF_MEMORY = 2  # cudaError_t

# For each function of runtime.cpp, the functions of CuPy that it replaces.
RUNTIME = {
    "return_none": [
        "_ensure_context",
        "setDevice",
        "deviceSynchronize",
        "eventDestroy",
        "eventRecord",
        "eventSynchronize",
        "streamDestroy",
        "streamSynchronize",
        "streamWaitEvent",
    ],
    "return_success": ["eventQuery"],
    "return_zero": ["getDevice", "streamIsCapturing", "pointerGetMemoryType"],
    "return_one": ["getDeviceCount", "eventCreate", "eventCreateWithFlags"],
    "return_version": ["driverGetVersion", "runtimeGetVersion"],
    "return_major_version": ["_getCUDAMajorVersion"],
    "attribute": ["deviceGetAttribute"],
    "memory_info": ["memGetInfo"],
    "new_stream": ["streamCreate", "streamCreateWithFlags", "streamCreateWithPriority"],
    "allocate": ["hostAlloc"],
    "allocate_on_card": ["malloc"],
    "release": ["free", "freeHost"],
    "copy": ["memcpy", "memcpyAsync"],
    "fill": ["memset", "memsetAsync"],
}
DRIVER = {
    "return_none": ["moduleUnload"],
    "return_one": ["occupancyMaxActiveBlocksPerMultiprocessor"],
    "load_module": ["moduleLoadData"],
    "get_function": ["moduleGetFunction"],
    "launch": ["launchKernel", "launchCooperativeKernel"],
}

_capacity = 16 * 2**30
_modules: dict[int, str] = {}  # by handle, as are the functions
_functions: dict[int, kernels.Kernel] = {}


class OverlappingCopyError(RuntimeError):
    """A copy within the device whose two ends overlap, which CUDA leaves undefined."""


def install() -> None:
    library = build.library()  # first, so that it comes before CuPy's own CUB
    library.set_python_module(ctypes.py_object(sys.modules[__name__]))

    from cupy_backends.cuda.api import driver, runtime

    _redirect(runtime, RUNTIME)
    _redirect(driver, DRIVER)
    # CuPy's Python files call these by name, and not through the list.
    runtime.getDevice = lambda: 0
    runtime.getDeviceCount = lambda: 1
    runtime.setDevice = lambda device: None
    runtime.deviceSynchronize = lambda: None
    runtime.driverGetVersion = runtime.runtimeGetVersion = library.return_version
    runtime.memGetInfo = memory_info


def _redirect(module: ModuleType, table: dict[str, list[str]]) -> None:
    for ours, theirs in table.items():
        address = ctypes.cast(getattr(build.library(), ours), ctypes.c_void_p)
        for name in theirs:
            capsule = ctypes.py_object(module.__pyx_capi__[name])
            ctypes.pythonapi.PyCapsule_SetPointer(capsule, address)


def attribute(which: int) -> int:
    """An H100's answers. What else CuPy asks for is a limit, for which 1,024 will do."""
    warp_size, multiprocessors, major, minor = 10, 16, 75, 76
    return {warp_size: 32, multiprocessors: 132, major: 9, minor: 0}.get(which, 1024)


def memory_info() -> tuple[int, int]:
    """Free and total bytes."""
    return _capacity - ctypes.c_size_t.in_dll(build.library(), "bytes_taken").value, _capacity


@contextmanager
def card(free: int) -> Iterator[None]:
    """For one block, a card that has this many bytes to give beside those that are taken."""
    global _capacity
    before = _capacity
    _capacity += free - memory_info()[0]
    try:
        yield
    finally:
        _capacity = before


def allocate_on_card(size: int, taken: int) -> int:
    from cupy_backends.cuda.api.runtime import CUDARuntimeError

    if taken > memory_info()[0]:
        raise CUDARuntimeError(OUT_OF_MEMORY)
    for record in calls.open_records:
        record.allocations += 1
    return allocate(size)


def allocate(size: int) -> int:
    from cupy_backends.cuda.api.runtime import CUDARuntimeError

    pointer = ctypes.c_void_p()  # the C library, which runtime.cpp links to, fills it in
    request = (ctypes.byref(pointer), ctypes.c_size_t(ALIGNMENT), ctypes.c_size_t(size))
    if build.library().posix_memalign(*request) != 0:
        raise CUDARuntimeError(OUT_OF_MEMORY)
    if not calls.is_dry():
        ctypes.memset(pointer, 0xFF, size)  # NaN in every float, so a read of fresh memory shows
    return pointer.value or 0


def copy(to: int, source: int, size: int, kind: int) -> None:
    if kind in (TO_DEVICE, TO_HOST):
        for record in calls.open_records:
            record.traffic.append(("to host" if kind == TO_HOST else "to device", size))
    else:
        _refuse_overlap(abs(to - source), size)
        for record in calls.open_records:
            record.device_copies += 1
    if not calls.is_dry():
        ctypes.memmove(to, source, size)
    elif kind == TO_HOST:
        ctypes.memset(to, 0, size)


def _refuse_overlap(distance: int, size: int) -> None:
    if 0 < distance < size:  # a copy onto itself, as ends `x[i] += 1`, is the same in any order
        for record in calls.open_records:
            record.overlaps.append((distance, size))
        raise OverlappingCopyError(
            f"A copy of {size} bytes to a place {distance} bytes away is undefined on a GPU."
        )


def fill(to: int, byte: int, size: int) -> None:
    for record in calls.open_records:
        record.memsets += 1
    if not calls.is_dry():
        ctypes.memset(to, byte, size)


def load_module(source: bytes) -> int:
    handle = len(_modules) + 1
    _modules[handle] = source.decode()
    return handle


def get_function(module: int, name: str) -> int:
    handle = len(_functions) + 1
    _functions[handle] = kernels.Kernel(name, _modules[module])
    return handle


def launch(function: int, grid: kernels.Dim3, block: kernels.Dim3, arguments: int) -> None:
    kernel = _functions[function]
    for record in calls.open_records:
        record.kernels[kernel.name] += 1
    if not calls.is_dry():
        kernel.run(grid, block, arguments)
