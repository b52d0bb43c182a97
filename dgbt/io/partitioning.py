"""The sizes of partitions and of record batches.

A source stores its rows in *chunks*: Parquet row groups, Dask partitions, or batches of a stream. `plan_partitions`
combines and splits the chunks into partitions, and `rebatch` does the same for the batches of one partition.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import pyarrow as pa

BATCH_ROWS = 65_536
BATCH_BYTES = 16 << 20
SMALL_BATCH_ROWS = BATCH_ROWS // 16  # smaller batches are concatenated

_TARGET_PARTITION_ROWS = 262_144
_MIN_PARTITION_ROWS = 16_384
_MAX_RANGES_PER_PARTITION = 500
_MAX_RANGES_PER_CHUNK = 16  # reading a range of a row group also decodes all rows before it


class RowRange(NamedTuple):
    """The rows from `start` up to, but excluding, `stop` within one chunk."""

    chunk_index: int
    start: int
    stop: int

    @property
    def n_rows(self) -> int:
        """The number of rows in the range."""
        return self.stop - self.start


def plan_partitions(chunk_row_counts: Sequence[int], parallelism: int) -> Iterator[list[RowRange]]:
    """Yield the row ranges of each partition, which together cover every row once and in order.

    Small chunks are combined. A chunk is split only if it exceeds the rows per task at this `parallelism`.
    """
    total_rows = sum(chunk_row_counts)
    rows_per_partition = total_rows / get_partition_count(total_rows, parallelism)
    rows_per_task = max(total_rows / max(parallelism, 1), _TARGET_PARTITION_ROWS)
    ranges: list[RowRange] = []
    assigned_rows = 0
    previous_index = 0
    for chunk_index, chunk_rows in enumerate(chunk_row_counts):
        n_ranges = min(max(round(chunk_rows / rows_per_task), 1), _MAX_RANGES_PER_CHUNK, chunk_rows)
        for start, stop in split_evenly(chunk_rows, n_ranges):
            # A range belongs to the partition that contains its middle row.
            partition_index = int((assigned_rows + (stop - start) / 2) / rows_per_partition)
            if ranges and (partition_index > previous_index or len(ranges) == _MAX_RANGES_PER_PARTITION):
                yield ranges
                ranges = []
            ranges.append(RowRange(chunk_index, start, stop))
            assigned_rows += stop - start
            previous_index = partition_index
    if ranges:
        yield ranges


def get_partition_count(n_rows: int, parallelism: int) -> int:
    """Return the number of partitions for `n_rows`: a multiple of `parallelism`, unless they would be too small.

    The count is as low as the target size allows, because each partition costs a task and, in training, a block.
    """
    parallelism = max(parallelism, 1)
    partitions_per_task = ceil(n_rows / parallelism / _TARGET_PARTITION_ROWS)
    return max(min(parallelism * partitions_per_task, n_rows // _MIN_PARTITION_ROWS), 1)


def get_batch_row_count(n_rows: int, n_bytes: int) -> int:
    """Return the number of rows per batch for data in which `n_rows` rows occupy `n_bytes` bytes."""
    return max(1, min(BATCH_ROWS, BATCH_BYTES * n_rows // max(n_bytes, 1)))


def split_evenly(n_items: int, n_ranges: int) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of `n_ranges` consecutive ranges of nearly equal length that cover `n_items`."""
    return pairwise(n_items * index // max(n_ranges, 1) for index in range(n_ranges + 1))


def slice_batch(batch: pa.RecordBatch, max_rows: int) -> Iterator[pa.RecordBatch]:
    """Yield consecutive nonempty slices of `batch` with at most `max_rows` rows each."""
    return (batch.slice(start, max_rows) for start in range(0, len(batch), max_rows))


def rebatch(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the same rows with large batches split and small ones concatenated, as each batch has a fixed cost."""
    pending: list[pa.RecordBatch] = []
    pending_rows = 0
    pending_bytes = 0
    for batch in _split_large_batches(batches):
        is_small = len(batch) < SMALL_BATCH_ROWS
        n_bytes = batch.get_total_buffer_size() if is_small else BATCH_BYTES
        exceeds_limit = pending_rows + len(batch) > BATCH_ROWS or pending_bytes + n_bytes > BATCH_BYTES
        if pending and (exceeds_limit or not batch.schema.equals(pending[0].schema)):
            yield _concatenate_batches(pending)
            pending, pending_rows, pending_bytes = [], 0, 0
        if is_small:
            pending.append(batch)
            pending_rows += len(batch)
            pending_bytes += n_bytes
        else:
            yield batch
    if pending:
        yield _concatenate_batches(pending)


def _concatenate_batches(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _split_large_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    max_bytes = BATCH_BYTES * 5 // 4  # readers size their batches from estimates, so allow some excess
    for batch in batches:
        # `get_total_buffer_size` is an upper bound of `nbytes`, and is cheaper to compute.
        is_too_large = batch.get_total_buffer_size() > max_bytes and batch.nbytes > max_bytes
        yield from slice_batch(batch, get_batch_row_count(len(batch), batch.nbytes) if is_too_large else BATCH_ROWS)
