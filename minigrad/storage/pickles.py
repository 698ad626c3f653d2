"""A pickle names the module of each class in it. These have moved since a release wrote them."""

import sys

from minigrad import nn
from minigrad.backends import devices
from minigrad.ops import host

MOVED = {"memory.devices": devices, "nn.layers": nn, "tensor": host}

sys.modules.update({f"minigrad.{old}": new for old, new in MOVED.items()})
