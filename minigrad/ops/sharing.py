"""Which tensors have the same bytes. A change in place must reach all of them, or raise."""

from typing import Any
from weakref import WeakValueDictionary

from minigrad.backends import allocation_of
from minigrad.core import Op, Tensor, apply
from minigrad.errors import GraphError


def share(x: Tensor, y: Tensor) -> Tensor:
    """Note that y has x's bytes, for as long as both live. Returns y."""
    if x._sharers is None:
        x._sharers = WeakValueDictionary({id(x): x})
    y._sharers = x._sharers
    y._sharers[id(y)] = y
    return y


def apply_view(op: Op, x: Tensor, *inputs: Any) -> Tensor:
    """`apply`, for an op whose result may be a view of x."""
    y = apply(op, x, *inputs)
    return share(x, y) if allocation_of(y._array) is allocation_of(x._array) else y


def sharers(x: Tensor) -> list[Tensor]:
    """The other tensors that are alive and have x's bytes."""
    noted = x._sharers.values() if x._sharers else ()
    return [y for y in noted if y is not x and getattr(y, "_sharers", None) is x._sharers]


def stands_for(copy: Tensor, original: Any) -> Tensor:
    """Note that PyTorch would share the original's bytes, where we have a copy. Returns it."""
    share(copy, copy)._sharers["original"] = original
    return copy


def check_not_a_copy(x: Tensor) -> None:
    """Raise if a change to x ought to reach something that it was copied from."""
    if x._sharers and "original" in x._sharers:
        raise GraphError(
            "This tensor is a copy that `from_numpy` or `view` made, so a change in place would "
            "not reach the original. Use `mg.tensor(array)` or `.clone()`, if a copy is meant."
        )
