"""Partitions as preprocessing uses them: with row counts and indices, cached if small, and named in errors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from dgbt.errors import DataError
from dgbt.io.dataset import Dataset, Partition
from dgbt.io.parquet_partition import ParquetPartition

_MAX_CACHED_BYTES = 2**25
_ESTIMATED_BYTES_PER_VALUE = 8


@dataclass(frozen=True)
class IndexedPartition:
    """A partition with the row counts and indices that the label scan computes. Before the scan, they are 0.

    It is picklable, and is the unit of data that is assigned to a worker.

    Attributes
    ----------
    partition
        The source of the rows.
    is_validation
        Whether it belongs to the `valid` dataset, so that all its usable rows are validation rows.
    n_train, n_validation
        The numbers of training rows and validation rows.
    first_row
        The index of its first training row among all training rows of the dataset.
    first_key_index
        Like `first_row`, but also counting the rows that `test_fraction` selects. It indexes the random split keys.
    is_all_training
        Whether every row is a training row, so that a pass need not read the columns that decide a row's role.
    """

    partition: Partition
    is_validation: bool = False
    n_train: int = 0
    n_validation: int = 0
    first_row: int = 0
    first_key_index: int = 0
    is_all_training: bool = False


def call_with_file_errors[Result](function: Callable[[Partition], Result], partition: Partition) -> Result:
    """Return `function(partition)`. On a `DataError`, repeat the call for each file, so that the error names one."""
    try:
        return function(partition)
    except DataError:
        file_partitions = split_by_file(partition)
        if len(file_partitions) > 1:
            for file_partition in file_partitions:
                function(file_partition)
        raise


def split_by_file(partition: Partition) -> list[Partition]:
    """Return the rows of `partition` as one partition per file, each of which has its file's name."""
    if isinstance(partition, _CachedPartition):
        partition = partition.source
    if isinstance(partition, ParquetPartition):
        return list(partition.split_by_file().values())
    return [partition]


def cache_small_dataset(dataset: Dataset, column_names: Sequence[str]) -> Sequence[Partition]:
    """Return the dataset's partitions. If it is small, they read `column_names` once for all passes in this process."""
    n_rows = sum(partition.n_rows for partition in dataset.partitions)
    has_nested_columns = any(pa.types.is_nested(dataset.schema.field(name).type) for name in column_names)
    if has_nested_columns or n_rows * len(column_names) * _ESTIMATED_BYTES_PER_VALUE > _MAX_CACHED_BYTES:
        return dataset.partitions
    return [
        _CachedPartition(partition, column_names, max_bytes=_MAX_CACHED_BYTES * partition.n_rows // max(n_rows, 1))
        for partition in dataset.partitions
    ]


class _CachedPartition:
    """A `Partition` that caches some columns of `source` in memory, unless they exceed `max_bytes`."""

    def __init__(self, source: Partition, column_names: Sequence[str], max_bytes: int) -> None:
        self.source = source
        self.name = source.name
        self.n_rows = source.n_rows
        self._column_names = column_names
        self._max_bytes = max_bytes
        self._batches: list[pa.RecordBatch] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle as the source partition, so that the cache is never sent to a worker."""
        return _return_source, (self.source,)

    def has_no_nulls(self, column: str) -> bool:
        """Return whether the source's metadata shows that `column` has no nulls."""
        return self.source.has_no_nulls(column)

    def read(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield batches of `columns`, which must be among the cached columns."""
        if self._batches is None and self._max_bytes > 0:
            self._fill_cache()
        if self._batches is None:
            return self.source.read(columns)
        return (batch.select(columns) for batch in self._batches)

    def _fill_cache(self) -> None:
        batches = []
        n_bytes = 0
        for batch in self.source.read(self._column_names):
            batches.append(batch)
            n_bytes += batch.get_total_buffer_size()
            if n_bytes > self._max_bytes:
                self._max_bytes = 0  # disables further attempts
                return
        self._batches = batches


def _return_source(source: Partition) -> Partition:
    return source
