"""All that differs between devices. A kernel gets one of these as `xp`, and uses it as NumPy."""

from minigrad.backends.cupy import CuPyBackend
from minigrad.backends.meta import CuPyMetaBackend, MetaBackend
from minigrad.backends.meta_array import MetaArray
from minigrad.backends.numpy import Array, Backend, Shape

__all__ = [
    "Array",
    "Backend",
    "CuPyBackend",
    "CuPyMetaBackend",
    "MetaArray",
    "MetaBackend",
    "Shape",
]
