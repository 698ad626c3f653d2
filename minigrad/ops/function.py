"""PyTorch's way to extend the engine: a forward and a backward written on tensors."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from minigrad.backends import FLOATS, Array, allocation_of, mode
from minigrad.core import Tensor
from minigrad.core.backward import Seed
from minigrad.core.graph import Node
from minigrad.core.replay import Segment
from minigrad.core.run import run
from minigrad.core.switches import no_grad
from minigrad.errors import GraphError
from minigrad.ops.sharing import share


class Function:
    """Define static `forward(ctx, *args)` and `backward(ctx, *grads)`, and call `apply(*args)`.

    Both run under `no_grad`. `backward` returns a gradient, or None, for each argument; it may
    build a graph under `enable_grad` and call `.backward()` on it. A Function is Python that we
    cannot replay, so it raises inside `checkpoint` and `sublinear`; an `mg.Op` works there.

    >>> class Square(mg.autograd.Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         ctx.save_for_backward(x)
    ...         return x * x
    ...     @staticmethod
    ...     def backward(ctx, grad):
    ...         (x,) = ctx.saved_tensors
    ...         return 2 * x * grad
    >>> x = mg.tensor(3.0, requires_grad=True)
    >>> Square.apply(x).backward()
    >>> x.grad
    tensor(6.)
    """

    forward: Any
    backward: Any

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Run `forward`, and put `backward` in the graph."""
        if isinstance(mode.scope, Segment):
            raise GraphError(
                f"{cls.__name__} is a Function, which cannot be replayed. Call it outside "
                "`checkpoint` and `sublinear`, or write it as an `mg.Op`."
            )
        parents = [x._node if isinstance(x, Tensor) and mode.grad_enabled else None for x in args]
        ctx = Context(tuple(parent is not None for parent in parents))
        with no_grad():
            result = cls.forward(ctx, *args)
        if not any(parents):
            return result
        results = result if isinstance(result, tuple) else (result,)
        call = _Call(cls, ctx, parents, results)
        outputs = [
            share(y, Tensor(y._array, y.device, _Output(call, i, y))) if i in call.likes else y
            for i, y in enumerate(results)
        ]
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]


class Context:
    """Carries things from a Function's forward to its backward. Set any attribute on it."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor) -> None:
        """Keep tensors as `saved_tensors`. Backward raises if one was changed in place."""
        self.saved_tensors = tensors


_SIGNAL = np.empty(0)  # what an _Output sends to its _Call, so that backward visits it


def _zeros(like: Any, device: Any) -> Array:
    return run(Seed(like.shape, like.dtype).forward, [0], device, "backward")[0]


class _Call(Node):
    """Runs a Function's backward, once each of its outputs has handed in its gradient."""

    def __init__(
        self, function: type[Function], ctx: Context, parents: list[Any], results: Sequence[Any]
    ) -> None:
        tensors, ctx.saved_tensors = ctx.saved_tensors, ()
        op = SimpleNamespace(name=function.__name__)
        saved = mode.scope.record([None if x is None else x._array for x in tensors], op.name)
        super().__init__(_SIGNAL, next(filter(None, parents)).device, op, parents, saved)
        self.function, self.ctx, self.count = function, ctx, len(results)
        self.wrappers = [None if x is None else (x.device, x._node) for x in tensors]
        self.received: dict[int, Tensor] = {}
        self.likes = {  # the shape, dtype and device of each output that can have a gradient
            i: Node(y._array, y.device)
            for i, y in enumerate(results)
            if isinstance(y, Tensor) and y.dtype.kind in FLOATS
        }

    def derive(self, grad: Array, saved: Sequence[Array], spare: Array) -> list[Array]:
        received, self.received = self.received, {}
        for i, like in self.likes.items():
            if i not in received:  # nobody used this output
                received[i] = Tensor(_zeros(like, like.device), like.device)
        self.ctx.saved_tensors = tuple(w and Tensor(a, *w) for a, w in zip(saved, self.wrappers))
        try:
            grads = self.function.backward(self.ctx, *map(received.get, range(self.count)))
        finally:
            self.ctx.saved_tensors = ()
        grads = grads if isinstance(grads, tuple | list) else [grads]
        if not all(g is None or isinstance(g, Tensor) for g in grads):
            raise TypeError(f"The backward of {self} must return tensors, or None for no gradient.")
        for g in grads:
            if g is not None:
                allocation_of(g._array).shared = True  # the Function may have kept it
        return [None if g is None else g._array for g in grads]


class _Output(Node):
    def __init__(self, call: _Call, place: int, y: Tensor) -> None:
        super().__init__(y._array, y.device, call.op, [call], ())
        self.place = place

    def derive(self, grad: Array, saved: Sequence[Array], spare: Array) -> list[Array]:
        call: Any = self.parents[0]
        call.received[self.place] = Tensor(grad, self.device)
        return [_zeros(_SIGNAL, call.device)]
