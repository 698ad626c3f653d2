"""Data-parallel training over MPI. Start a script on two workers with `mpiexec -n 2 python ...`."""

import atexit
import os
import sys
import time
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from minigrad.backends.sizes import parse_size
from minigrad.core.tensor import Tensor
from minigrad.errors import how_to_install
from minigrad.ops.creation import zeros_like
from minigrad.ops.host import upload
from minigrad.optim.merge import GradientMerge
from minigrad.optim.optimizer import Optimizer

__all__ = ["DataParallelMerge", "init"]


@cache
def init() -> Any:
    """Join the job, and return mpi4py's communicator, with its `.rank` and `.size`.

    From now on, an exception that no code catches ends every rank. MPI would otherwise leave the
    others waiting for ever.
    """
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second if mpi4py finds no MPI library
        raise ImportError(
            f"Many workers need MPI. {how_to_install('mpi')} On Windows, add Microsoft MPI too."
        ) from error
    world, report = MPI.COMM_WORLD, sys.excepthook
    if world.size < int(os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("PMI_SIZE") or 1):
        raise RuntimeError(
            f"mpi4py has loaded {MPI.get_vendor()[0]}, but another MPI's `mpiexec` started this "
            "script, so each rank would train alone. Use the `mpiexec` that came with the first."
        )

    def abort(*error: Any) -> None:
        report(*error)
        print(f"Rank {world.rank} failed, so all {world.size} stop.", file=sys.stderr, flush=True)
        time.sleep(0.5)  # mpiexec drops any output that it has not yet passed on
        world.Abort(1)

    if world.size > 1:
        sys.excepthook = abort
        # A rank that just exits leaves word for any that wait in `_meet`.
        atexit.register(lambda: MPI.Is_finalized() or world.allgather(("has ended", None)))
    return world


def _meet(doing: str, news: Any) -> list[Any]:
    """Every rank's `news`, once all have come to the same place."""
    notes = init().allgather((doing, news))
    for rank, (theirs, _) in enumerate(notes):
        if theirs != doing:
            raise RuntimeError(
                f"Rank {init().rank} {doing}, but rank {rank} {theirs}. Every rank must build the "
                "same model and DataParallelMerge, and call `flush()` after its last micro-batch."
            )
    return [news for _, news in notes]


class DataParallelMerge(GradientMerge):
    """A `GradientMerge` whose window is spread over all the ranks. It takes the same options.

    Every rank starts from rank 0's parameters. Once a window, the ranks add up their counts and
    their gradients, so all make the update that one process would make on all the samples.
    Gradients travel in buckets of up to `bucket_size`; `messages` counts those all-reduces.
    """

    def __init__(
        self, optimizer: Optimizer, *args: Any, bucket_size: float | str = "25 MiB", **options: Any
    ) -> None:
        super().__init__(optimizer, *args, **options)
        self.bucket_size, self.messages = parse_size(bucket_size), 0
        self._flushing = self._all_flushing = False
        parameters = optimizer._parameters()
        layouts = _meet(
            "is starting", [self.bucket_size, *((p.shape, p.dtype) for p in parameters)]
        )
        if any(layout != layouts[0] for layout in layouts):
            raise ValueError("The ranks' parameters or buckets differ. Build one model on all.")
        for bucket in self._buckets([p.data for p in parameters]):
            init().Bcast(bucket)

    def flush(self) -> bool:
        """End the data, on every rank. One that ran out early joins the others' last updates."""
        stepped, self._flushing, self._all_flushing = False, True, False
        try:
            while not self._all_flushing:
                stepped |= self._close()
        finally:
            self._flushing = False
        return stepped

    def _update(self, count: float) -> bool:
        parameters = self.optimizer._parameters()
        mine = count, self._flushing, [p.grad is not None for p in parameters]
        counts, flushing, reached = zip(*_meet("is waiting to update", mine))
        self._all_flushing = all(flushing)
        used = [p for p, on_some_rank in zip(parameters, np.any(reached, axis=0)) if on_some_rank]
        for p in used:
            p.grad = zeros_like(p) if p.grad is None else p.grad
        for bucket in self._buckets([p.grad for p in used]):
            init().Allreduce(bucket.copy(), bucket)
            self.messages += 1
        return super()._update(sum(counts))

    def _buckets(self, tensors: Sequence[Tensor]) -> Iterator[np.ndarray]:
        """Yield neighbouring tensors as one host array, and write back what it then holds."""
        groups: list[list[Tensor]] = []
        filled = np.inf
        for tensor in tensors:
            filled += tensor.nbytes
            if filled > self.bucket_size:
                groups.append([])
                filled = tensor.nbytes
            groups[-1].append(tensor)
        for group in groups:
            bucket = np.concatenate([tensor.numpy().ravel() for tensor in group])
            yield bucket
            for tensor, part in zip(group, np.split(bucket, np.cumsum([t.numel() for t in group]))):
                tensor.copy_(upload(part.reshape(tensor.shape), tensor.dtype, tensor.device))
