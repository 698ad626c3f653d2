"""A Tensor is an array and, if it needs a gradient, a node."""

from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.backends import FLOATS, Array, Device, Shape
from minigrad.core.graph import Node
from minigrad.errors import GraphError, ShapeError

if TYPE_CHECKING:  # Each method stands beside its op. Editors read their table as a base class.
    from minigrad.ops.methods import Methods
else:
    Methods = object


class Tensor(Methods):
    """An array on a device that remembers how it was computed. Make one with `mg.tensor`.

    >>> a = mg.tensor([1.0, 2.0], requires_grad=True)
    >>> (a * a).sum().backward()
    >>> a.grad
    tensor([2., 4.])
    """

    __slots__ = ("__weakref__", "_array", "_device", "_frozen", "_node", "_sharers")
    __array_ufunc__ = None  # so that NumPy hands `array * tensor` over to the tensor

    def __init__(self, array: Array, device: Any = None, node: Node | None = None) -> None:
        if type(device) is not Device:
            raise TypeError("Make a tensor with `mg.tensor(data)`, in lower case.")
        self._array, self._device, self._node = array, device, node
        self._frozen: Node | None = None  # a frozen leaf's node waits here, with its `.grad`
        self._sharers: Any = None  # see ops/sharing.py

    @property
    def shape(self) -> Shape:
        """The length of each dim."""
        return self._array.shape

    @property
    def ndim(self) -> int:
        """The number of dims."""
        return self._array.ndim

    @property
    def dtype(self) -> np.dtype:
        """The type of its items."""
        return self._array.dtype

    @property
    def device(self) -> Device:
        """Where its bytes are."""
        return self._device

    @property
    def nbytes(self) -> int:
        """The size of its items. A view costs nothing, but keeps all of its base alive."""
        return self._array.nbytes

    @property
    def is_leaf(self) -> bool:
        """Whether no op in the graph made it. Only leaves get a `.grad`."""
        return self._node is None or self._node.op is None

    @property
    def requires_grad(self) -> bool:
        """Whether backward computes this tensor's gradient."""
        return self._node is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted and self.dtype.kind not in FLOATS:
            raise ShapeError(f"Only floats have gradients, not {self.dtype}. Call `.float()`.")
        if not wanted and not self.is_leaf:
            raise GraphError("Only a leaf can stop needing a gradient. Use `.detach()`.")
        node = self._node or self._frozen or (Node(self._array, self._device) if wanted else None)
        self._node, self._frozen = (node, None) if wanted else (None, node)
        if node:
            node.frozen = not wanted
