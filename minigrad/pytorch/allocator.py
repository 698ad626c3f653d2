"""What a tape needs on a card: its buffers and the kernels' workspaces, in PyTorch's allocator.

The allocator asks CUDA for large *segments*, cuts blocks from them, and keeps freed blocks to use
again. So it *reserves* more than is alive. The sizes are those of `c10/core/AllocatorConfig.h`.
"""

import math
from bisect import bisect_left, insort

from minigrad.memory.tape import Tape

MiB = 2**20
CUBLAS = 64 * MiB  # a workspace for forward's thread and one for backward's: 32 MiB each on Hopper
MARGIN = 0.05  # of the rise, since batches of varying length leave more gaps
# A kernel's workspace, in multiples of its largest result. Attention's backward sums the queries'
# gradient in float32, and flash also widens grouped keys and values. cuDNN transposes two images.
WORKSPACES = {
    "scaled_dot_product_flash_attention_backward": (2, 1, 1),
    "scaled_dot_product_efficient_attention_backward": (2,),
    "safe_softmax": (1, 0.25),
    "softmax_backward_data": (1,),
    "convolution": (2,),
    "convolution_backward": (2,),
}


def reserved_by(tape: Tape, limit: float = math.inf) -> int:
    """The most that PyTorch reserves for this tape. If that is over `limit`, it would run out."""
    born: list[list[tuple[int, int]]] = [[] for _ in tape.kernels]
    for life in tape.lifetimes:
        born[life.born].append((life.bytes, life.freed))
    freed: list[list[tuple[int, int]]] = [[] for _ in range(len(tape.kernels) + 1)]
    aside = CUBLAS + int(MARGIN * tape.rise)
    allocator = Allocator(limit - aside)
    for tick, (kernel, made) in enumerate(zip(tape.kernels, born)):
        for block in freed[tick]:
            allocator.free(*block)
        workspaces = [(int(n * max(made)[0]), tick + 1) for n in WORKSPACES.get(kernel.op, ())]
        for nbytes, end in made + workspaces:
            if nbytes and end > tick:
                freed[end].append(allocator.allocate(nbytes))
    return allocator.most + aside


class Allocator:
    """PyTorch's caching allocator, with its default settings. A block is an address and a size."""

    def __init__(self, limit: float) -> None:
        self.limit, self.most = limit, 0
        self.segments: dict[int, int] = {}  # the size at each address
        # Small blocks have negative addresses, and a pool of their own. A pool is sorted by size.
        self.pools: tuple[list[tuple[int, int]], ...] = [], []
        self.end_of: dict[int, int] = {}  # each free block's end, by its start
        self.start_of: dict[int, int] = {}  # and its start, by its end

    def allocate(self, nbytes: int) -> tuple[int, int]:
        """Cut a block from the smallest free one that will do, or else from a new segment."""
        size = math.ceil(nbytes / 512) * 512
        is_small = size <= MiB
        pool = self.pools[is_small]
        if not pool or pool[-1][0] < size:
            self._add_segment(size)
        room, start = pool[bisect_left(pool, (size, -math.inf))]
        self._take(start)
        if room - size <= (0 if is_small else MiB):
            return start, room
        self.free(start + size, room - size)
        return start, size

    def free(self, start: int, size: int) -> None:
        """Put a block in its pool, joined to its free neighbours."""
        end = start + size
        if end in self.end_of:
            end = self._take(end)
        if start in self.start_of:
            start = self.start_of[start]
            self._take(start)
        self.end_of[start], self.start_of[end] = end, start
        insort(self.pools[start < 0], (end - start, start))

    def _take(self, start: int) -> int:
        """Take a free block out of its pool, and return its end."""
        end = self.end_of.pop(start)
        del self.start_of[end]
        self.pools[start < 0].remove((end - start, start))
        return end

    def _add_segment(self, block: int) -> None:
        size = 20 * MiB if MiB < block < 10 * MiB else math.ceil(block / (2 * MiB)) * 2 * MiB
        if sum(self.segments.values()) + size > self.limit:  # give CUDA the wholly free segments
            for start, length in list(self.segments.items()):
                if self.end_of.get(start) == start + length:
                    self._take(start)
                    del self.segments[start]
        far = max(map(abs, self.segments), default=0) + 2**50  # so that no two segments touch
        start = -far if block <= MiB else far
        self.segments[start] = size
        self.free(start, size)
        self.most = max(self.most, sum(self.segments.values()))
