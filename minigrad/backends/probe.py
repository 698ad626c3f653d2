"""What a kernel will return and cost, found by running it on meta. Each is run once and cached."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigrad.backends.meta import CuPyMetaBackend, MetaBackend
from minigrad.backends.numpy import Array, Backend

BYTE_COST = 20  # moving a byte takes about as long as this many floating-point operations


@dataclass(eq=False)
class Cost:
    """What a kernel does to memory. `probe` gives the very same object for the same kernel."""

    results: list[tuple[Array, int | None]]  # as `classify_results` gives them
    nbytes: int  # of the results that are new arrays
    scratch: int  # what else is alive at the kernel's peak
    work: int  # FLOPs + BYTE_COST x bytes read and written; never a clock, so that plans repeat

    def could_go_in(self, array: Array) -> bool:
        """Whether the first result is a new array of `array`'s shape and dtype."""
        result, source = self.results[0]
        is_new = result is not None and source is None
        return is_new and (result.shape, result.dtype) == (array.shape, array.dtype)

    def placeholders(self, inputs: Sequence[Array]) -> list[Array]:
        """The results for these inputs, as arrays with shapes and no bytes."""
        known = list(inputs)
        for like, source in self.results:
            base = None if source is None else _owner(known[source])
            known.append(None if like is None else like.with_base(base))
        return known[len(inputs) :]


def _owner(array: Array) -> Array:
    return array if getattr(array, "base", None) is None else array.base


def classify_results(results: Any, inputs: Sequence[Array]) -> list[tuple[Array, int | None]]:
    """Pair each result with the place, among inputs and then results, of the array that it views.

    A result that views none gets None, and is copied if the ledger would copy it.
    """
    known, pairs = list(inputs), []
    for array in results if isinstance(results, tuple | list) else (results,):
        viewed = (i for i, other in enumerate(known) if _owner(other) is _owner(array))
        source = None if array is None else next(viewed, None)
        is_new = array is not None and source is None
        if is_new and not (array.flags.c_contiguous and array.nbytes == _owner(array).nbytes):
            array = array.copy()
        known.append(array)
        pairs.append((array, source))
    return pairs


def layouts(arrays: Sequence[Array]) -> tuple[Any, ...]:
    """All that a kernel's cost can depend on, of its arguments."""
    return tuple(
        [(a.shape, a.dtype, a.strides) if hasattr(a, "strides") else type(a) for a in arrays]
    )


def remember(cache: dict[Any, Any], most: int, key: Any, compute: Callable[[], Any]) -> Any:
    """`compute()`, or what it gave for this key before. The cache keeps the `most` newest."""
    try:
        return cache[key]
    except TypeError:  # an op has an attribute that cannot be hashed
        return compute()
    except KeyError:
        pass
    if len(cache) >= most:
        del cache[next(iter(cache))]
    return cache.setdefault(key, compute())


_costs: dict[Any, Cost] = {}


def probe(kernel: Any, arrays: Sequence[Array], xp: Backend) -> Cost:
    """The cost on `xp` of an op's bound `forward` or `backward`, for arrays laid out like these."""
    key = kernel.__name__, kernel.__self__._signature(), xp.like, xp.chunk_bytes, layouts(arrays)
    return remember(_costs, 4096, key, lambda: _measure(kernel, arrays, meta_like(xp)))


def meta_like(xp: Backend) -> MetaBackend:
    """A new meta backend that predicts `xp`."""
    return (CuPyMetaBackend if xp.like == "cuda" else MetaBackend)(xp.chunk_bytes)


def _measure(kernel: Any, arrays: Sequence[Array], xp: MetaBackend) -> Cost:
    inputs = [
        xp.array_type(xp.tally, a.shape, a.dtype, a.strides) if hasattr(a, "strides") else a
        for a in arrays
    ]
    with np.errstate(all="ignore"):
        results = classify_results(kernel(xp, *inputs), inputs)
    written = sum(a.nbytes for a, source in results if a is not None and source is None)
    read = sum(getattr(a, "nbytes", 0) for a in inputs)
    only_views = not written and not xp.tally.flops
    work = 0 if only_views else xp.tally.flops + BYTE_COST * (read + written)
    return Cost(results, written, xp.tally.peak - written, work)
