"""How arrays take memory from CuPy's pool, so that what they need can be known in advance.

Left to itself, the pool cuts a large free block to serve a small array. While that array lives, the
rest of the block can neither hold a large one nor go back to the card, and a step can fail with a
sixth of the memory unused. So we sort arrays by size, and let each reuse only blocks of its own
size. Every free block can then go back, which the pool sees to when the card is full.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

PAGE = 2 * 2**20  # a card rounds all but small blocks up to these
HEADROOM = 64 * PAGE  # free blocks must leave this much, for CUDA to load kernels into
CUDAS_WORDS = "cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY", "CUBLAS_STATUS_ALLOC_FAILED"


def block_size(nbytes: int) -> int:
    """The most of a card's memory that an array keeps from others.

    It is a power of two up to a page, then whole pages, and then at most 1/32 more than the array.

    >>> [block_size(n * 2**20) // 2**20 for n in (1, 3, 63, 1001)]
    [1, 4, 64, 1008]
    """
    power = max(512, 1 << (nbytes - 1).bit_length())
    unit = max(min(power, PAGE), power // 64)
    return -(-nbytes // unit) * unit


def is_out_of_memory(error: Exception) -> bool:
    """Whether the pool found no room, or CUDA found none for its own needs."""
    return isinstance(error, MemoryError) or any(word in str(error) for word in CUDAS_WORDS)


class SortedPool:
    """CuPy's default pool, with its counts and its limit, but with a shelf for each block size.

    The pool keeps the blocks of different streams apart. So a shelf is a stream that runs nothing,
    and is current only while we ask for memory.
    """

    def __init__(self, cupy: Any) -> None:
        self.cuda, self.pool = cupy.cuda, cupy.get_default_memory_pool()
        self.shelves: dict[Any, Any] = defaultdict(lambda: cupy.cuda.Stream(non_blocking=True))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function that makes arrays. An allocator that the user has chosen stays."""
        current = self.cuda.get_allocator()
        try:
            with self.cuda.using_allocator(self.malloc if current == self.pool.malloc else current):
                return function(*arguments)
        except RuntimeError as error:
            if is_out_of_memory(error):
                self.pool.free_all_blocks()
                raise MemoryError(error) from None
            raise

    def malloc(self, nbytes: int) -> Any:
        """Memory for one array."""
        stream, held = self.cuda.get_current_stream(), self.pool.total_bytes()
        try:
            self.shelves[self.cuda.get_device_id(), stream.ptr, block_size(nbytes)].use()
            memory = self.pool.malloc(nbytes)
        finally:
            stream.use()
        if self.pool.total_bytes() > held and self.cuda.runtime.memGetInfo()[0] < HEADROOM:
            self.pool.free_all_blocks()
        return memory
