"""Checkpoints: keep a segment's inputs, drop what it computes, and replay that for backward."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from minigrad.backends import mode
from minigrad.core.replay import Segment
from minigrad.remat.recording import Recorder

Result = TypeVar("Result")


def checkpoint(fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """`fn(*args, **kwargs)`, holding only the tensors that came into it from outside.

    `fn` is called once, may take and return anything, and may use tensors that it was not passed.
    Backward replays the ops that it ran, so the gradients are the plain run's: bit for bit on the
    cpu, and to rounding on a GPU, which adds some sums in no fixed order.

    >>> x = mg.ones(256, 1024, requires_grad=True)
    >>> before = mg.memory_allocated()
    >>> y = mg.checkpoint(lambda x: x.tanh().tanh().tanh().sum(), x)
    >>> mg.memory_allocated() - before  # only y; without the checkpoint, 3 MiB
    4
    """
    if not callable(fn):
        raise TypeError(
            f"checkpoint needs a function or a module, not a {type(fn).__name__}. Write "
            "`checkpoint(layer, x)`, or for a list, `checkpoint(nn.Sequential(*layers), x)`."
        )
    if isinstance(mode.scope, Recorder) or not mode.grad_enabled:
        return fn(*args, **kwargs)  # a planner will choose, or nothing is saved
    segment = Segment(mode.scope)
    try:
        with mode.using(scope=segment):
            return refuse_pytorch(fn(*args, **kwargs), "checkpoint")
    finally:
        segment.sources.clear()


def refuse_pytorch(result: Result, tool: str) -> Result:
    """Return a function's result, unless it is PyTorch's, whose memory we have not touched."""
    parts = result.values() if isinstance(result, dict) else result
    for part in parts if isinstance(result, dict | tuple | list) else [result]:  # type: ignore[union-attr]
        if type(part).__module__.partition(".")[0] == "torch":
            raise TypeError(
                f"`mg.{tool}` cannot see PyTorch's ops, so it would save no memory. Use "
                "`minigrad.pytorch.sublinear`, or `torch.utils.checkpoint`."
            )
    return result


def checkpoint_sequential(layers: Iterable[Callable[[Any], Any]], segments: int, x: Any) -> Any:
    """Run `layers` on `x` as `segments` checkpoints, whose lengths differ by one at most.

    About sqrt(n) segments take the least memory. The last runs plain, since backward needs it at
    once.

    >>> model = nn.Sequential(*[nn.Linear(8, 8) for _ in range(16)])
    >>> mg.checkpoint_sequential(model, 4, mg.ones(2, 8)).shape
    (2, 8)
    """
    layers = list(layers)
    if not isinstance(segments, int | np.integer) or not 1 <= segments <= len(layers):
        raise ValueError(
            f"Cannot cut {len(layers)} layers into {segments!r} segments. Use a whole number from "
            f"1 to {len(layers)}; about {round(len(layers) ** 0.5)} takes the least memory."
        )

    def run(start: int, end: int, x: Any) -> Any:
        for layer in layers[start:end]:
            x = layer(x)
        return x

    # The longer segments come first, where fewer checkpoints are alive beside them.
    length, longer = divmod(len(layers), segments)
    *spans, last = pairwise(i * length + min(i, longer) for i in range(segments + 1))
    for span in spans:
        x = checkpoint(run, *span, x)
    return refuse_pytorch(run(*last, x), "checkpoint_sequential")
