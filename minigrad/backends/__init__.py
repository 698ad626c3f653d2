"""All that differs between devices, and what they all read. A kernel gets a backend as `xp`."""

from minigrad.backends.meta import MetaBackend
from minigrad.backends.meta_array import MetaArray
from minigrad.backends.numpy import Array, Backend, Shape

__all__ = ["Array", "Backend", "MetaArray", "MetaBackend", "Shape"]
