"""What a training loop does to a leaf: set its gradient, freeze it, or reach past the graph."""

from typing import Any

from minigrad.backends import allocation_of
from minigrad.core import Tensor
from minigrad.core.journal import note_rebinding, note_tensor
from minigrad.errors import GraphError, ShapeError
from minigrad.ops.sharing import share


def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    """Set `requires_grad`, and return this tensor."""
    x.requires_grad = requires_grad
    return x


def grad(x: Tensor) -> Any:
    """The sum of the gradients from every backward since this was last None."""
    node = x._node or x._frozen
    return node and node.grad


def set_grad(x: Tensor, value: Tensor | None = None) -> None:
    if value is x.grad:
        return
    if (node := x._node or x._frozen) is None or not x.is_leaf:
        raise GraphError("Only a leaf with `requires_grad=True` has a `.grad` to set.")
    if value is not None:
        if not isinstance(value, Tensor):
            raise TypeError(f"A .grad is a tensor or None, not {value!r}. Clear it with None.")
        if not _alike(x, value):
            raise ShapeError(
                f"A .grad must be {x.shape} {x.dtype} on {x.device}, like its tensor, "
                f"but this is {value.shape} {value.dtype} on {value.device}."
            )
        value = label(value.detach().clone(), "gradient")
    node.grad = value


def detach(x: Tensor) -> Tensor:
    """The same bytes, outside the graph. A change made through it counts as a change to x."""
    note_tensor(y := Tensor(x._array, x.device))
    return share(x, y)


def set_data(x: Tensor, value: Tensor) -> None:
    if value._array is x._array:  # as after `p.data -= ...`
        return
    if not x.is_leaf:
        raise GraphError("Only a leaf's `.data` can be replaced. Compute a new tensor instead.")
    is_alike, was_frozen = _alike(x, value), x._frozen is not None
    rebind(x, value)
    if not is_alike and (x._node or was_frozen):  # its gradient needs a node of the new shape
        x._node = x._frozen = None
        x.requires_grad_(True).requires_grad_(not was_frozen)


def rebind(x: Tensor, value: Tensor) -> None:
    """Give x another tensor's bytes. Every name of x then has them."""
    if (old := allocation_of(x._array)).kind == "parameter":
        label(value, "parameter", old.module)
    for name in "_array", "_device", "_node", "_frozen", "_sharers":
        note_rebinding(x, name)
    note_tensor(x)
    x._array, x._device = value._array, value.device
    share(value, x)


def _alike(a: Tensor, b: Tensor) -> bool:
    return (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device)


def label(x: Tensor, kind: str, name: str | None = None) -> Tensor:
    """Tell the tape what these bytes are."""
    allocation = allocation_of(x._array)
    allocation.kind, allocation.module = kind, allocation.module if name is None else name
    return x
