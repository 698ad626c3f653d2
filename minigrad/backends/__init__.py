"""All that differs between devices, and what they all read. A kernel gets a backend as `xp`."""

from minigrad.backends.devices import Device
from minigrad.backends.dtypes import FLOATS, is_half
from minigrad.backends.ledger import allocation_of
from minigrad.backends.mode import mode
from minigrad.backends.numpy import Array, Backend, Shape

__all__ = ["FLOATS", "Array", "Backend", "Device", "Shape", "allocation_of", "is_half", "mode"]
