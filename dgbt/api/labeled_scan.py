"""Map-reduce passes over the labeled rows of a dataset, for evaluation, permutation importance and the report."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

from dgbt.data.labels import LabeledBatch, LabelReader, get_required_columns, read_labeled_batch
from dgbt.data.schema import Schema
from dgbt.errors import DataError, suggest_name
from dgbt.io.dataset import Partition
from dgbt.io.sources import open_dataset
from dgbt.options import RunOptions
from dgbt.preprocessing.partitions import IndexedPartition, call_with_file_errors
from dgbt.runtime import open_runtime
from dgbt.runtime.base import Runtime
from dgbt.utils.progress import Progress
from dgbt.utils.reductions import merge_results


@dataclass(frozen=True)
class LabeledScan:
    """An open dataset that can be read any number of times, on the threads or workers of `runtime`."""

    schema: Schema
    runtime: Runtime
    partitions: Sequence[IndexedPartition]

    def reduce_batches[Result](self, accumulate_batch: Callable[[LabeledBatch], Result]) -> Result:
        """Apply `accumulate_batch` to each nonempty batch of usable rows, and combine the results by `merge_results`.

        `accumulate_batch` must be picklable. Raises DataError if the data has no usable row or has an invalid value.
        """
        result: Result | None = None
        if self.partitions:
            reduce_partition = partial(_reduce_indexed_partition, self.schema, accumulate_batch)
            result = self.runtime.reduce(reduce_partition, self.partitions, merge_results)
        if result is None:
            raise DataError(f"The data has no row with a value of the target {self.schema.target!r}.")
        return result


@contextmanager
def open_labeled_scan(
    schema: Schema, data: Any, options: RunOptions, stage: str, *, index_rows: bool = False
) -> Iterator[LabeledScan]:
    """Open `data` and a runtime for passes over its rows.

    Parameters
    ----------
    schema
        The schema of the model, which names the columns to read.
    data
        Anything that `open_dataset` opens.
    options
        The options for reading and running.
    stage
        The text that the progress display shows.
    index_rows
        Whether each batch's `first_row` must be its index among the usable rows of the entire dataset. That costs an
        extra pass over the label columns.

    Raises
    ------
    DataError
        If the data lacks a column of `schema`.
    """
    required_columns = get_required_columns(schema)
    with (
        Progress(options.progress) as progress,
        open_runtime(options) as runtime,
        open_dataset(data, options, runtime, reference=schema, required_columns=required_columns) as dataset,
    ):
        progress.set_stage(stage)
        _check_required_columns(schema, dataset.schema.names)
        row_counts = [0] * len(dataset.partitions)
        if index_rows:
            count_rows = partial(_count_usable_rows, LabelReader.from_schema(schema))
            row_counts = runtime.map(partial(call_with_file_errors, count_rows), dataset.partitions)
        partitions = [
            IndexedPartition(partition, first_row=first_row)
            for partition, first_row in zip(dataset.partitions, accumulate(row_counts, initial=0), strict=False)
        ]
        yield LabeledScan(schema, runtime, partitions)


def _check_required_columns(schema: Schema, available_names: list[str]) -> None:
    for name in get_required_columns(schema):
        if name in available_names:
            continue
        if name == schema.weight:
            hint = " It holds the row weights. To weight all rows equally, add it with the value 1."
        else:
            hint = suggest_name(name, available_names)
        raise DataError(f"The model needs the column {name!r}, which is not in the data.{hint}")


def _count_usable_rows(label_reader: LabelReader, partition: Partition) -> int:
    batches = partition.read(label_reader.column_names)
    return sum(len(label_reader.filter_usable_rows(batch, partition.name)) for batch in batches)


def _reduce_indexed_partition[Result](
    schema: Schema, accumulate_batch: Callable[[LabeledBatch], Result], indexed: IndexedPartition
) -> Result | None:
    """Return the merged result of one partition's batches, or None if it has no usable row."""

    def reduce_partition(partition: Partition) -> Result | None:
        result = None
        first_row = indexed.first_row
        for batch in partition.read(get_required_columns(schema)):
            rows = replace(read_labeled_batch(batch, schema, partition.name), first_row=first_row)
            first_row += len(rows.target)
            if len(rows.target):
                result = merge_results(result, accumulate_batch(rows))
        return result

    return call_with_file_errors(reduce_partition, indexed.partition)
