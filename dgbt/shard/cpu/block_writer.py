"""The division of a partition's rows into blocks."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

from dgbt.shard.cpu.block_store import ArrayGroup, ArraySpecs
from dgbt.shard.cpu.blocks import Block
from dgbt.utils.arrays import Array

_MIN_CHUNK_FRACTION = 0.02  # of one thread's rows; fewer do not justify a separate block


def split_for_threads(partition_sizes: Sequence[int], n_threads: int, min_rows_per_thread: int) -> list[list[int]]:
    """Return the chunk sizes of each partition, so that each thread can receive the same number of rows."""
    n_rows = sum(partition_sizes)
    rows_per_thread = n_rows / max(min(n_threads, n_rows // min_rows_per_thread), 1)
    margin = _MIN_CHUNK_FRACTION * rows_per_thread
    thread_boundaries = [round(rows_per_thread * thread) for thread in range(1, n_threads)]
    chunk_sizes = []
    for start, stop in pairwise(accumulate(partition_sizes, initial=0)):
        inner_boundaries = [boundary for boundary in thread_boundaries if start + margin < boundary < stop - margin]
        chunk_sizes.append([high - low for low, high in pairwise([start, *inner_boundaries, stop])])
    return chunk_sizes


class BlockWriter:
    """Copies batches of rows into blocks. Each chunk of rows becomes a minimal number of equal-sized blocks.

    Parameters
    ----------
    chunk_sizes
        The numbers of rows in consecutive chunks. No block spans two chunks.
    is_validation
        Whether to create validation blocks.
    get_max_block_rows
        Returns the maximum number of rows in a block, given the bytes per row.
    allocate
        Allocates a block's arrays.
    """

    def __init__(
        self,
        chunk_sizes: Sequence[int],
        is_validation: bool,
        get_max_block_rows: Callable[[int], int],
        allocate: Callable[[ArraySpecs], ArrayGroup],
    ) -> None:
        self.blocks: list[Block] = []
        self._chunk_sizes = iter(chunk_sizes)
        self._is_validation = is_validation
        self._get_max_block_rows = get_max_block_rows
        self._allocate = allocate
        self._block_arrays: dict[str, Array] = {}
        self._free_block_rows = 0
        self._unallocated_chunk_rows = 0

    def write(self, first_row: int, batch: dict[str, Array]) -> None:
        """Append a batch of named arrays, whose first axis is the rows, starting at the global row `first_row`."""
        start, n_rows = 0, len(batch["target"])
        while start < n_rows:
            if self._free_block_rows == 0:
                self._start_block(first_row + start, batch)
            n_copied = min(self._free_block_rows, n_rows - start)
            offset = self.blocks[-1].n_rows - self._free_block_rows
            for name, array in batch.items():
                self._block_arrays[name][offset : offset + n_copied] = array[start : start + n_copied]
            start += n_copied
            self._free_block_rows -= n_copied

    def _start_block(self, first_row: int, batch: dict[str, Array]) -> None:
        remaining_rows = self._unallocated_chunk_rows or next(self._chunk_sizes, 0)
        assert remaining_rows > 0, "a partition has more rows than were counted"
        row_bytes = sum(array[:1].nbytes for array in batch.values())
        n_blocks = math.ceil(remaining_rows / self._get_max_block_rows(row_bytes))
        n_rows = math.ceil(remaining_rows / n_blocks)
        self._unallocated_chunk_rows = remaining_rows - n_rows
        self._free_block_rows = n_rows
        data = self._allocate({name: ((n_rows, *array.shape[1:]), array.dtype) for name, array in batch.items()})
        self.blocks.append(Block(self._is_validation, first_row, n_rows, data))
        self._block_arrays = data.open()
