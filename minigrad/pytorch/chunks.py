"""Running the layers that treat each token alone, the output layer and MLPs, a chunk at a time."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from minigrad.errors import GraphError
from minigrad.pytorch import ops, private
from minigrad.pytorch.checkpoints import Moment, Treated, first_tensor, own, warn

ROWS, ELEMENTS = 512, 2**20  # a chunk of logits has at least this many of each
ABOUT = "shape size dim ndim numel __len__ dtype is_floating_point device is_cuda layout "
ABOUT += "requires_grad grad_fn _base"
RESHAPES = "view reshape flatten"
ELEMENTWISE = "float to type_as contiguous clone tanh add sub mul div"
TURN_OFF = "Pass `chunk_loss=False` to `save_memory`."

MLP_ROWS, FEWEST_CHUNKS, MOST_CHUNKS = 2048, 4, 16  # more would cost time, and save little
BY_ROW = "mm addmm to_copy unsafe_view native_layer_norm glu"  # and views, and pointwise ops
BATCH, TOKENS = 3, 37  # of a trial input: sizes that no width is likely to have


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
        self.moment = Moment(layer.owner(), hidden)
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
    whole: Any = None
    is_bypassed = False  # whether some use sends its gradient straight to the layer

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        x: Any = args[0] if args else None
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        with private.without_subclasses():
            if isinstance(x, cls) and x.whole is None:
                if name in ABOUT.split() or name == "register_hook" and _is_fsdps(args[1]):
                    return func(*args, **kwargs)
                if (result := x.put_off(func, name, args[1:], kwargs)) is not None:
                    x.is_bypassed = True
                    return result
            if name in ("register_hook", "retain_grad") and x.is_bypassed:
                raise GraphError(f"The gradient of the whole logits is never made. {TURN_OFF}")
            args, kwargs = private.tree_map_only(cls, lambda x: x.make_whole(name), (args, kwargs))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, *call: Any, **named: Any) -> Any:
        raise GraphError(f"Compiled code cannot read logits that are not yet made. {TURN_OFF}")

    def put_off(self, func: Any, name: str, args: tuple, kwargs: dict) -> Any:
        """The result of `func(self, ...)`, or None if that needs the whole logits."""
        others = list(ops.tensors_in((args, tuple(kwargs.values()))))
        if "out" in kwargs or any(isinstance(x, Deferred) for x in others):
            return None
        is_usual = kwargs.get("size_average") is None and kwargs.get("reduce") is None
        if func is F.cross_entropy and is_usual and self.ndim == 2 and self.requires_grad:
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
        self.head.check()
        finish, rows = self.finish, self.head.rows

        def piece(hidden: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
            return F.cross_entropy(finish(hidden), target, reduction="none", **options)

        *pairs, last = zip(self.hidden.split(rows), target.split(rows), strict=True)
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
        x.head, x.hidden, x.finish, x.sample = head, hidden, finish, sample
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


def _is_fsdps(hook: Any) -> bool:
    """FSDP hooks every output, used or not, only to learn when backward begins."""
    return getattr(hook, "func", hook).__module__.startswith("torch.distributed")


def _spares_last_axis(index: Any, ndim: int) -> bool:
    index = index if isinstance(index, tuple) else (index,)
    if index and isinstance(index[-1], slice) and index[-1] == slice(None):
        return True
    axes = sum(ndim if item is ... else max(getattr(item, "ndim", 1), 1) for item in index)
    return axes < ndim


class ChunkedMLP(Treated):
    """An MLP whose wide activations exist for one chunk of tokens at a time."""

    mixes: str | None = None  # the op that stops it from being chunked, once that is known

    def run(self, args: tuple, kwargs: dict) -> Any:
        mlp, forward = self.owner(), self.__wrapped__
        inside = list(mlp.modules())[1:]
        if kwargs or len(args) != 1 or _has_state(mlp) or any(map(private.has_hooks, inside)):
            return self.decline("it has other arguments, hooks or state", args, kwargs)
        x, moment = args[0], Moment(mlp, args[0])
        dropouts = [part for part in inside if type(part) is nn.Dropout and part.training]
        dropouts = [part for part in dropouts if 0 < part.p < 1 and not part.inplace]

        def run_with(dropout: Callable, x: torch.Tensor) -> Any:
            with moment.again():  # which also puts each dropout's own `forward` back
                for part in dropouts:
                    vars(part)["forward"] = partial(dropout, part.p)
                result = forward(x)
                return None if _has_state(mlp) else result  # None fails the trial below

        if self.mixes is None:
            self.mixes = _op_that_mixes(partial(run_with, lambda p, x: x), x)
        if self.mixes:
            return self.decline(f"its `{self.mixes}` may not treat each token alone", args, kwargs)

        def piece(x: torch.Tensor, *masks: torch.Tensor) -> torch.Tensor:
            waiting = iter(masks)
            return run_with(lambda p, x: x * next(waiting).view(x.shape) / (1 - p), x[None])[0]

        tokens = x.flatten(0, -2)
        masks = _draw_masks(run_with, tokens) if dropouts else []
        count = min(max(math.ceil(len(tokens) / MLP_ROWS), FEWEST_CHUNKS), MOST_CHUNKS)
        rows = math.ceil(len(tokens) / count)
        chunks = zip(*(whole.split(rows) for whole in (tokens, *masks)))
        pieces = [checkpoint(piece, *chunk, use_reentrant=False) for chunk in chunks]
        return torch.cat(pieces).unflatten(0, x.shape[:-1])


def _has_state(mlp: nn.Module) -> bool:
    """Whether it holds a tensor that is no weight, which might belong to the whole batch."""
    attributes = [own(vars(part)) for part in mlp.modules()]
    return first_tensor([attributes, *mlp.buffers()]) is not None


@torch.no_grad()
def _draw_masks(run_with: Callable, tokens: torch.Tensor) -> list[torch.Tensor]:
    """Each dropout's mask for all the tokens at once, so that the random numbers are eager's."""
    calls = []

    def note(p: float, x: torch.Tensor) -> torch.Tensor:
        calls.append((p, x))
        return x

    run_with(note, tokens[None, :1])
    return [F.dropout(x.new_ones(len(tokens), x.shape[-1]), p) != 0 for p, x in calls]


def _op_that_mixes(mlp: Callable, x: torch.Tensor) -> str:
    """Try the MLP. Name the first op that might let a token's place or its neighbours matter."""
    found = []

    def check(op: Any, args: tuple, kwargs: dict) -> Any:
        result = op(*args, **kwargs)
        inputs, outputs = _with_tokens([args, list(kwargs.values())]), _with_tokens([result])
        name = ops.name_of(op)
        is_known = op.is_view or torch.Tag.pointwise in op.tags or name in BY_ROW.split()
        keeps_rows = inputs and outputs and all(map(_has_rows, inputs + outputs))
        is_safe = keeps_rows and (is_known or op.namespace == "bitsandbytes")
        if (inputs or outputs) and not is_safe or torch.Tag.nondeterministic_seeded in op.tags:
            found.append(name)
        return result

    trial = x.new_zeros(BATCH, TOKENS, x.shape[-1])
    try:
        with torch.no_grad(), ops.EachOp(check):
            result = mlp(trial)
    except Exception:  # it takes only some shapes. If it has a real fault, the real call will raise
        result = None
    if found:
        return found[0]
    return "" if isinstance(result, torch.Tensor) and _has_rows(result) else "forward"


def _with_tokens(values: Any) -> list[torch.Tensor]:
    return [x for x in ops.tensors_in(values) if {TOKENS, BATCH * TOKENS} & set(x.shape)]


def _has_rows(x: torch.Tensor) -> bool:
    return x.shape[:-1] in ((BATCH, TOKENS), (BATCH * TOKENS,))
