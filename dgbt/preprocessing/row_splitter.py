"""Decides the role of every row: dropped, training or validation.

A usable row is a validation row if it belongs to the `valid` dataset, if its `sample_column` differs from
`analysis_code`, or if `test_fraction` selects it by its unscaled key (see `split_keys`). No role depends on how the
rows are divided into partitions and batches.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from dgbt.data.arrow_buffers import filter_rows
from dgbt.data.decoding import decode_batch
from dgbt.data.labels import DroppedRowCounts, LabelReader
from dgbt.data.scalars import parse_scalar
from dgbt.data.schema import Input
from dgbt.errors import DataError, OptionError
from dgbt.io.dataset import Partition
from dgbt.io.partitioning import slice_batch
from dgbt.kernels.random import RandomStream, derive_rng_key, generate_uniform
from dgbt.options.configs import PreprocessingConfig
from dgbt.preprocessing.column_resolver import ColumnResolver
from dgbt.preprocessing.frequency_sketch import FrequencySketch
from dgbt.preprocessing.partitions import IndexedPartition, split_by_file
from dgbt.preprocessing.split_keys import RankTable, SplitKeyGenerator
from dgbt.utils.arrays import Array
from dgbt.utils.executor import Executor

_MAX_DECODED_BATCH_BYTES = 2**25
_TIME_SAMPLE_SIZE = 2**16
_MAX_RANKED_GROUPS = 2**14


class RowBatch(NamedTuple):
    """One or more undecoded rows that have the same role.

    `first_row` is the index of the first row among all training rows, and 0 in validation rows. `unscaled_keys` is set
    only in training rows, and only if the keys were needed to decide the role.
    """

    rows: pa.RecordBatch
    source_name: str
    is_validation: bool
    first_row: int = 0
    unscaled_keys: Array | None = None


@dataclass(frozen=True)
class RowSplitter:
    """Reads partitions, drops the unusable rows and separates training rows from validation rows.

    `sample_column` is the column of that option as a nominal input whose only level is `analysis_code`, or None.
    """

    label_reader: LabelReader
    sample_column: Input | None
    key_generator: SplitKeyGenerator

    @classmethod
    def from_config(cls, config: PreprocessingConfig, resolver: ColumnResolver, label_reader: LabelReader) -> Self:
        """Create a splitter that does not apply `test_fraction` until `fit_row_splitter` has fitted it."""
        return cls(
            label_reader, _resolve_sample_column(config, resolver), SplitKeyGenerator.from_config(config, resolver)
        )

    @property
    def seed(self) -> int:
        """The seed for all sampling in preprocessing."""
        return self.key_generator.seed

    def get_column_names(self, is_validation: bool = False) -> list[str]:
        """Return the columns that decide the roles in the training dataset or, if `is_validation`, in `valid`."""
        split_columns = () if is_validation else (self.sample_column, self.key_generator.column)
        return self.label_reader.column_names + [column.name for column in split_columns if column is not None]

    def map_batches[Result](
        self,
        function: Callable[[RowBatch], Result],
        partition: IndexedPartition,
        inputs: Sequence[Input],
        *,
        with_labels: bool = False,
        dropped_rows: DroppedRowCounts | None = None,
    ) -> Iterator[Result]:
        """Read a partition, and lazily apply `function` to each of its training and validation batches.

        Parameters
        ----------
        function
            If it raises a `DataError`, it is applied again file by file, so that the error names the file.
        partition
            The partition to read.
        inputs
            The inputs whose columns come first in each batch, in this order.
        with_labels
            Whether the batches must also hold the columns of `get_column_names`.
        dropped_rows
            If not None, it accumulates the counts of the unusable rows.
        """
        column_names = [column.name for column in inputs]
        if with_labels or not partition.is_all_training:
            column_names = list(dict.fromkeys(column_names + self.get_column_names(partition.is_validation)))
        # Batches are sliced by their decoded size, because packed bits and narrow integers grow in decoding.
        row_bytes = sum(np.dtype(column.storage).itemsize * (column.length or 1) for column in inputs)
        max_rows = max(1, _MAX_DECODED_BATCH_BYTES // max(row_bytes, 1))
        try:
            slices = _read_slices([partition.partition], column_names, max_rows)
            yield from map(function, self._split_slices(slices, partition, dropped_rows))
        except DataError:
            file_partitions = split_by_file(partition.partition)
            if len(file_partitions) > 1:
                for batch in self._split_slices(_read_slices(file_partitions, column_names, max_rows), partition, None):
                    function(batch)
            raise

    def visit_training_batches(
        self,
        visitor: Callable[[RowBatch], None],
        partition: IndexedPartition,
        inputs: Sequence[Input],
        *,
        with_labels: bool = False,
    ) -> None:
        """Call `visitor` with each training batch of `partition`. The parameters are as in `map_batches`."""

        def visit_batch(batch: RowBatch) -> None:
            if not batch.is_validation:
                visitor(batch)

        for _ in self.map_batches(visit_batch, partition, inputs, with_labels=with_labels):
            pass

    def compute_split_keys(self, batch: RowBatch, partition: IndexedPartition) -> Array:
        """Return the split keys of a training batch that `map_batches` read from `partition` with its labels."""
        unscaled_keys = batch.unscaled_keys
        if unscaled_keys is None:
            # No row of this partition was selected by its key, so key indices advance with the training rows.
            first_key_index = partition.first_key_index + batch.first_row - partition.first_row
            unscaled_keys = self.key_generator.compute_unscaled_keys(batch.rows, first_key_index, batch.source_name)
        return self.key_generator.scale_keys(unscaled_keys)

    def _split_slices(
        self,
        slices: Iterable[tuple[pa.RecordBatch, str]],
        partition: IndexedPartition,
        dropped_rows: DroppedRowCounts | None,
    ) -> Iterator[RowBatch]:
        """Yield the training rows of each slice, then its validation rows."""
        row_index = partition.first_row
        key_index = partition.first_key_index
        for rows, source_name in slices:
            # Each step below narrows `rows`, which finally holds only the training rows.
            validation_selections = []
            unscaled_keys = None
            if not partition.is_all_training:
                rows = self.label_reader.filter_usable_rows(rows, source_name, dropped_rows)
                if partition.is_validation:
                    validation_selections.append(rows)
                    rows = rows[:0]
                elif self.sample_column is not None:
                    is_validation = decode_batch(rows, [self.sample_column], source_name)[0].values < 0
                    validation_selections.append(filter_rows(rows, is_validation))
                    rows = filter_rows(rows, ~is_validation)

                if self.key_generator.selects_validation_rows and rows.num_rows:
                    unscaled_keys = self.key_generator.compute_unscaled_keys(rows, key_index, source_name)
                    key_index += len(unscaled_keys)
                    is_validation = unscaled_keys >= self.key_generator.validation_threshold
                    validation_selections.append(filter_rows(rows, is_validation))
                    rows = filter_rows(rows, ~is_validation)
                    unscaled_keys = unscaled_keys[~is_validation]

            if rows.num_rows:
                yield RowBatch(rows, source_name, is_validation=False, first_row=row_index, unscaled_keys=unscaled_keys)
                row_index += rows.num_rows
            for selected_rows in validation_selections:
                if selected_rows.num_rows:
                    yield RowBatch(selected_rows, source_name, is_validation=True)


def fit_row_splitter(
    splitter: RowSplitter, partitions: Sequence[IndexedPartition], test_fraction: float, executor: Executor
) -> RowSplitter:
    """Return `splitter` with its rank table, and with a threshold that selects about `test_fraction` of the rows.

    Under `test_group` or `test_latest` this takes one pass over `partitions`, whose rows must have been counted.
    Raises OptionError if `test_fraction` is positive and the column has only one distinct value.
    """
    key_generator = splitter.key_generator
    threshold = 1 - test_fraction
    rank_table = None
    if key_generator.column is not None:
        rank_table = _fit_rank_table(splitter, partitions, executor)
        if rank_table is not None and test_fraction:
            unscaled_keys = rank_table.unscaled_keys
            if len(unscaled_keys) < 2:
                raise OptionError(
                    f"Option test_fraction={test_fraction} cannot split the rows by column "
                    f"{key_generator.column.name!r}, which has only one distinct value."
                )
            # Leave at least one group or time on each side.
            threshold = float(unscaled_keys[1] if threshold <= unscaled_keys[0] else min(threshold, unscaled_keys[-1]))
    key_generator = replace(key_generator, rank_table=rank_table, validation_threshold=threshold)
    return replace(splitter, key_generator=key_generator)


def _fit_rank_table(
    splitter: RowSplitter, partitions: Sequence[IndexedPartition], executor: Executor
) -> RankTable | None:
    """Rank all groups, or a sample of the times. Return None if there are too many groups.

    Ranks spread even a few groups evenly, whereas hashes could leave a fold or the validation rows empty.
    """
    is_grouped = splitter.key_generator.is_grouped
    sample_rate = 1.0 if is_grouped else _TIME_SAMPLE_SIZE / sum(partition.n_train for partition in partitions)
    sketch = executor.reduce(partial(_count_ordering_keys, splitter, sample_rate), partitions, add)
    if is_grouped and (not sketch.is_exact or len(sketch.ids) > _MAX_RANKED_GROUPS):
        return None
    weights = np.ones_like(sketch.counts) if is_grouped else sketch.counts
    midpoint_ranks = weights.cumsum() - weights / 2
    return RankTable(sketch.ids, midpoint_ranks / weights.sum())


def _count_ordering_keys(splitter: RowSplitter, sample_rate: float, partition: IndexedPartition) -> FrequencySketch:
    sketch = FrequencySketch()
    rng_key = derive_rng_key(splitter.seed, RandomStream.TIME_SAMPLE)

    def count_batch(batch: RowBatch) -> None:
        ordering_keys = splitter.key_generator.compute_ordering_keys(batch.rows, batch.source_name)
        is_sampled = generate_uniform(rng_key, batch.first_row, len(ordering_keys)) < sample_rate
        sketch.add_counts(*np.unique(ordering_keys[is_sampled], return_counts=True))

    splitter.visit_training_batches(count_batch, partition, [], with_labels=True)
    return sketch


def _resolve_sample_column(config: PreprocessingConfig, resolver: ColumnResolver) -> Input | None:
    if config.sample_column is None:
        return None
    column = resolver.get_scalar_input(config.sample_column, "sample_column")
    analysis_code = None if config.analysis_code is None else parse_scalar(config.analysis_code, column)
    if analysis_code is None:
        raise OptionError(
            f"Option analysis_code={config.analysis_code!r} must be a value of column {column.name!r}, "
            f"which holds {column.type} values."
        )
    return replace(column, levels=(analysis_code,))


def _read_slices(
    partitions: Sequence[Partition], column_names: list[str], max_rows: int
) -> Iterator[tuple[pa.RecordBatch, str]]:
    """Yield batches of at most `max_rows` rows, each with the name of its partition."""
    for partition in partitions:
        for rows in partition.read(column_names):
            for row_slice in slice_batch(rows, max_rows):
                yield row_slice, partition.name
