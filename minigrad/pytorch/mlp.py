"""Running an MLP on a few tokens at a time, once it is seen to treat each token alone."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from minigrad.pytorch import ops, private
from minigrad.pytorch.checkpoints import Moment, Treated

MOST_ROWS, FEWEST_CHUNKS = 2048, 4
BY_ROW = "mm addmm to_copy unsafe_view native_layer_norm glu"  # and views, and pointwise ops
BATCH, TOKENS = 3, 37  # of a trial input: sizes that no width is likely to have


class ChunkedMLP(Treated):
    """An MLP whose wide activations exist for one chunk of tokens at a time."""

    mixes: str | None = None  # the op that stops it from being chunked, once that is known

    def run(self, args: tuple, kwargs: dict) -> Any:
        mlp, forward = self.owner(), self.__wrapped__
        inside = list(mlp.modules())[1:]
        if kwargs or len(args) != 1 or list(mlp.buffers()) or any(map(private.has_hooks, inside)):
            return self.decline("it has other arguments, buffers or hooks", args, kwargs)
        x, moment = args[0], Moment(mlp, args[0].device)
        dropouts = [part for part in inside if type(part) is nn.Dropout and part.training]
        dropouts = [part for part in dropouts if 0 < part.p < 1 and not part.inplace]

        def run_with(dropout: Callable, x: torch.Tensor) -> Any:
            with moment.again():  # which also puts each dropout's own `forward` back
                for part in dropouts:
                    vars(part)["forward"] = partial(dropout, part.p)
                return forward(x)

        if self.mixes is None:
            self.mixes = _op_that_mixes(partial(run_with, lambda p, x: x), x)
        if self.mixes:
            return self.decline(f"{self.mixes} may not treat each token alone", args, kwargs)

        def piece(x: torch.Tensor, *masks: torch.Tensor) -> torch.Tensor:
            waiting = iter(masks)
            return run_with(lambda p, x: x * next(waiting).view(x.shape) / (1 - p), x[None])[0]

        tokens = x.flatten(0, -2)
        masks = _draw_masks(run_with, tokens) if dropouts else []
        rows = min(MOST_ROWS, math.ceil(len(tokens) / FEWEST_CHUNKS))
        chunks = zip(*(whole.split(rows) for whole in (tokens, *masks)))
        pieces = [checkpoint(piece, *chunk, use_reentrant=False) for chunk in chunks]
        return torch.cat(pieces).unflatten(0, x.shape[:-1])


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
            found.append(f"its `{name}`")
        return result

    trial = x.new_zeros(BATCH, TOKENS, x.shape[-1])
    try:
        with torch.no_grad(), ops.EachOp(check):
            result = mlp(trial)
    except Exception:  # it takes only some shapes. If it has a real fault, the real call will raise
        return found[0] if found else "its `forward`"
    if not (isinstance(result, torch.Tensor) and _has_rows(result)):
        found.append("its result")
    return found[0] if found else ""


def _with_tokens(values: Any) -> list[torch.Tensor]:
    return [x for x in ops.tensors_in(values) if {TOKENS, BATCH * TOKENS} & set(x.shape)]


def _has_rows(x: torch.Tensor) -> bool:
    return x.shape[:-1] in ((BATCH, TOKENS), (BATCH * TOKENS,))
