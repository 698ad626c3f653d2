"""A chunked loss for a model that asks for all its logits: it gets a promise of them instead."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.hooks import RemovableHandle

from minigrad.errors import GraphError
from minigrad.pytorch import ops, private
from minigrad.pytorch.checkpoints import Moment, Treated, warn

ROWS, ELEMENTS = 512, 2**20  # a chunk has at least this many of each
ABOUT = "shape size dim ndim numel __len__ dtype is_floating_point device is_cuda layout "
ABOUT += "requires_grad grad_fn _base"
RESHAPES = "view reshape flatten"
ELEMENTWISE = "float to type_as contiguous clone tanh add sub mul div"
TURN_OFF = "Pass `chunk_loss=False` to `save_memory`."


class ChunkedHead(Treated):
    """An output layer that returns `Deferred` logits, if there is more than a chunk of them."""

    def run(self, args: tuple, kwargs: dict) -> Any:
        layer = self.owner()
        rows = max(ROWS, ELEMENTS // layer.out_features)
        if args and args[0].shape[:-1].numel() <= rows:
            return self.__wrapped__(*args, **kwargs)
        if kwargs or len(args) != 1 or list(layer.buffers()) or hasattr(layer, "unshard"):
            why = "it takes named arguments, has buffers, or is sharded on its own"
            return self.decline(why, args, kwargs)
        head = Head(self, args[0], rows)
        return _Defer.apply(head, args[0], head.run, head.sample, *layer.parameters())


class Head:
    """One call of the output layer. All the logits that come of it share this."""

    def __init__(self, layer: ChunkedHead, hidden: torch.Tensor, rows: int) -> None:
        self.forward, self.hidden, self.rows = layer.__wrapped__, hidden, rows
        self.moment = Moment(layer.owner(), hidden.device)
        self.moment.watch(hidden)
        self.sample = self.run_one_row()
        self.wholes: list[tuple[torch.Tensor, int]] = []  # those made so far, and their versions

    def run(self, hidden: torch.Tensor) -> torch.Tensor:
        with self.moment.again():
            return self.forward(hidden)

    @torch.no_grad()
    def run_one_row(self) -> torch.Tensor:
        row = torch.arange(self.hidden.shape[-1], device=self.hidden.device).sin()
        return self.run(row[None].to(self.hidden.dtype))

    def check(self) -> None:
        """Raise unless the logits would still come out as they would have at first."""
        # A fused optimizer, or `.data`, changes a weight and leaves its version as it was.
        if not ops.are_equal(self.run_one_row(), self.sample):
            raise self.moment.too_late()
        if any(private.version(whole) != version for whole, version in self.wholes):
            raise GraphError(f"Another view of these logits was changed in place. {TURN_OFF}")


class Deferred(torch.Tensor):
    """Logits that are not yet computed. They are `finish(hidden)`, and `sample` is one such row.

    Slices, reshapes and elementwise ops are only noted. Cross-entropy computes a few rows at a
    time. Any other use computes them all, once.
    """

    head: Head
    hidden: torch.Tensor
    finish: Callable[[torch.Tensor], torch.Tensor]
    sample: torch.Tensor
    hooks: OrderedDict
    whole: Any = None

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        x, kwargs = args[0] if args else None, kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        with private.without_subclasses():
            if isinstance(x, cls) and x.whole is None:
                if name in ABOUT.split():
                    return func(*args, **kwargs)
                if (result := x.put_off(func, name, args[1:], kwargs)) is not None:
                    return result
            args, kwargs = private.tree_map_only(cls, lambda x: x.make_whole(name), (args, kwargs))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, *call: Any, **named: Any) -> Any:
        raise GraphError(f"Compiled code cannot read logits that are not yet made. {TURN_OFF}")

    def put_off(self, func: Any, name: str, args: tuple, kwargs: dict) -> Any:
        """The result of `func(self, ...)`, or None if that needs the whole logits."""
        if name == "register_hook":  # FSDP does so to every output, used or not
            handle = RemovableHandle(self.hooks)
            self.hooks[handle.id] = args[0]
            return handle
        if name == "retain_grad":
            raise GraphError(f"The gradient of the whole logits is never made. {TURN_OFF}")
        others = list(ops.tensors_in((args, tuple(kwargs.values()))))
        if self.hooks or "out" in kwargs or any(isinstance(x, Deferred) for x in others):
            return None
        if func is F.cross_entropy and self.ndim == 2 and self.requires_grad:
            return _Tie.apply(self.cross_entropy(*args, **kwargs), self)

        hidden, finish, sample = self.hidden, self.finish, self.sample
        if name == "__getitem__" and _spares_last_axis(args[0], self.ndim):
            return _Defer.apply(self.head, hidden[args[0]], finish, sample, self)
        if name in RESHAPES.split():
            like = func(sample.new_empty(()).expand(self.shape), *args, **kwargs)
            if like.shape[-1:] == self.shape[-1:] and like.dtype == self.dtype:
                hidden = hidden.reshape(*like.shape[:-1], hidden.shape[-1])
                return _Defer.apply(self.head, hidden, finish, sample, self)
        is_by_row = all(x.shape[:-1] in ((), (1,)) for x in others) and self.ndim > 1
        if name in ELEMENTWISE.split() and is_by_row:
            args, kwargs = private.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))

            def then(hidden: torch.Tensor) -> torch.Tensor:
                return func(finish(hidden), *args, **kwargs)

            sample = func(sample, *args, **kwargs).detach()
            return _Defer.apply(self.head, hidden, then, sample, self, *others)
        return None

    def cross_entropy(self, target: torch.Tensor, reduction: str, **options: Any) -> Any:
        if options["size_average"] is not None or options["reduce"] is not None:
            raise GraphError("Give cross-entropy `reduction`, and not `size_average` or `reduce`.")
        if len(target) != len(self.hidden):
            raise ValueError(
                f"There are {len(self.hidden)} rows of logits, but {len(target)} targets."
            )
        self.head.check()
        finish, rows = self.finish, self.head.rows

        def piece(hidden: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
            return F.cross_entropy(finish(hidden), target, reduction="none", **options)

        *pairs, last = zip(self.hidden.split(rows), target.split(rows))
        pieces = [checkpoint(piece, *pair, use_reentrant=False) for pair in pairs]
        losses = torch.cat([*pieces, piece(*last)])  # backward starts at the last, so store that
        if reduction != "mean":
            return {"none": losses, "sum": losses.sum()}[reduction]
        if target.is_floating_point():
            return losses.mean()
        counts = target != options["ignore_index"]
        if options["weight"] is not None:
            counts = counts * options["weight"][target * counts]
        wide = torch.promote_types(losses.dtype, torch.float32)  # a sum can overflow float16
        return (losses.sum(dtype=wide) / counts.sum(dtype=wide)).to(losses.dtype)

    def make_whole(self, reader: str) -> torch.Tensor:
        if self.whole is None:
            self.head.check()
            warn(
                f"had to make the whole logits, for `{reader}`. To save their memory, give them "
                "only to `cross_entropy`, as rows."
            )
            with torch.inference_mode(False), torch.set_grad_enabled(self.requires_grad):
                self.whole = _Tie.apply(self.finish(self.hidden), self)
            self.head.wholes.append((self.whole, private.version(self.whole)))
            for hook in self.hooks.values():
                self.whole.register_hook(hook)
        return self.whole


class _Defer(torch.autograd.Function):
    """Makes `Deferred` logits, in which autograd, and so DDP, can see what they come from.

    Their uses send gradients straight to the layer. Only another `Function` can send one here.
    """

    @staticmethod
    def forward(ctx: Any, head: Head, hidden: Any, finish: Any, sample: Any, *sources: Any) -> Any:
        ctx.set_materialize_grads(False)
        shape = *hidden.shape[:-1], sample.shape[-1]
        x = private.tensor_with_no_bytes(Deferred, shape, dtype=sample.dtype, device=sample.device)
        x.head, x.hidden, x.finish, x.sample, x.hooks = head, hidden, finish, sample, OrderedDict()
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        if gradient is not None:
            raise GraphError(f"A custom `autograd.Function` took the logits. {TURN_OFF}")
        return (None,) * len(ctx.needs_input_grad)


class _Tie(torch.autograd.Function):
    """Has backward visit the deferred logits that a result stands on, with no gradient."""

    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, logits: Deferred) -> torch.Tensor:
        return result.detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return gradient, None


def _spares_last_axis(index: Any, ndim: int) -> bool:
    index = index if isinstance(index, tuple) else (index,)
    if index and isinstance(index[-1], slice) and index[-1] == slice(None):
        return True
    axes = sum(ndim if item is ... else max(getattr(item, "ndim", 1), 1) for item in index)
    return axes < ndim
