"""Reads a preprocessed partition as decoded batches of training rows and validation rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from dgbt.data.decoding import decode_batch
from dgbt.data.labels import LabeledBatch
from dgbt.data.schema import ColumnArray, Input
from dgbt.errors import DataError
from dgbt.preprocessing.partitions import IndexedPartition
from dgbt.preprocessing.row_splitter import RowBatch, RowSplitter


@dataclass(frozen=True)
class PartitionReader:
    """Decodes the usable rows of partitions. It is picklable, and safe to use from several threads.

    Attributes
    ----------
    inputs
        The columns to decode.
    splitter
        The fitted row splitter, whose label reader knows the classes.
    transform
        A function that applies the fitted feature transforms to a decoded batch, or None if there are none.
    """

    inputs: tuple[Input, ...]
    splitter: RowSplitter
    transform: Callable[[LabeledBatch], LabeledBatch] | None = None

    def read(self, partition: IndexedPartition) -> Iterator[LabeledBatch]:
        """Yield the batches of `partition`, never more rows than its `n_train` and `n_validation`.

        Raises DataError if a value is invalid, or the row counts differ from those of the label scan.
        """
        n_train = n_validation = 0
        decode = partial(self._decode_batch, partition)
        for batch in self.splitter.map_batches(decode, partition, self.inputs, with_labels=True):
            if batch.is_validation:
                n_validation += len(batch.target)
            else:
                n_train += len(batch.target)
            if n_train > partition.n_train or n_validation > partition.n_validation:
                break
            yield batch if self.transform is None else self.transform(batch)
        if n_train != partition.n_train or n_validation != partition.n_validation:
            raise DataError(
                f"The rows of {partition.partition.name} changed during training. "
                "Do not modify the data until training ends."
            )

    def _decode_batch(self, partition: IndexedPartition, batch: RowBatch) -> LabeledBatch:
        split_keys = None if batch.is_validation else self.splitter.compute_split_keys(batch, partition)
        labels = self.splitter.label_reader.read_labels(batch.rows, batch.source_name)
        columns = decode_batch(batch.rows, self.inputs, batch.source_name)
        if not batch.is_validation:
            self._check_no_unexpected_nulls(columns, batch.source_name)
        return LabeledBatch(columns, *labels, batch.is_validation, batch.first_row, split_keys)

    def _check_no_unexpected_nulls(self, columns: list[ColumnArray], source_name: str) -> None:
        """The feature scan skips a boolean column if the Parquet statistics report no nulls, and they can be wrong."""
        for column, decoded in zip(self.inputs, columns, strict=True):
            if decoded.missing is not None and not column.had_missing and decoded.missing.any():
                raise DataError(f"Column {column.name!r} in {source_name} has nulls that its statistics do not count.")
