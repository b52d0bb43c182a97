"""The selection of rows for the gate, which no compared model has been trained on."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import pyarrow as pa

from dgbt.io.dataset import Dataset, Partition
from dgbt.io.parquet_partition import ParquetPartition
from dgbt.jobs.records import FileEntry
from dgbt.kernels.random import RandomStream, derive_rng_key, generate_uniform

_HOLDOUT_SEED = 0


class GateSplit(NamedTuple):
    """The rows to train on, and the rows for the gate if there are any."""

    train_data: Dataset
    gate_data: Dataset | None


def find_new_files(dataset: Dataset, known_files: Collection[FileEntry]) -> set[str]:
    """Return the paths of the files in `dataset` that are not among `known_files`, even as rewritten or moved files."""
    known_paths = {file["path"] for file in known_files}
    known_versions = {(file["size"], file["version"]) for file in known_files if file["version"]}
    return {
        file["path"]
        for file in dataset.files
        if file["path"] not in known_paths and (file["size"], file["version"]) not in known_versions
    }


def select_files(dataset: Dataset, paths: Collection[str]) -> Dataset:
    """Return the subset of `dataset` that is in the files `paths`."""
    partitions = [
        file_partition
        for partition in dataset.partitions
        for path, file_partition in _split_by_file(partition).items()
        if path in paths
    ]
    return replace(dataset, partitions=partitions, files=[file for file in dataset.files if file["path"] in paths])


def hold_out_rows(dataset: Dataset, paths: Collection[str], fraction: float) -> GateSplit:
    """Split off a reproducible random `fraction` of the rows in the files `paths` for the gate."""
    train_partitions: list[Partition] = []
    gate_partitions: list[Partition] = []
    for partition in dataset.partitions:
        file_partitions = _split_by_file(partition)
        if file_partitions.keys().isdisjoint(paths):
            train_partitions.append(partition)
            continue
        for path, file_partition in file_partitions.items():
            if path in paths:
                sample = _SampledPartition(file_partition, len(gate_partitions), fraction)
                gate_partitions.append(sample)
                train_partitions.append(replace(sample, is_complement=True))
            else:
                train_partitions.append(file_partition)
    return GateSplit(
        train_data=replace(dataset, partitions=train_partitions, is_filtered=True),
        gate_data=replace(dataset, partitions=gate_partitions, is_filtered=True),
    )


def _split_by_file(partition: Partition) -> Mapping[str, Partition]:
    return cast(ParquetPartition, partition).split_by_file()  # a job reads only Parquet


@dataclass(frozen=True)
class _SampledPartition:
    """A `Partition` with a random `fraction` of the rows of `source`, or with all its other rows."""

    source: Partition
    sample_index: int  # selects an independent random stream for each source
    fraction: float
    is_complement: bool = False

    @property
    def name(self) -> str:
        """The location of the rows, for error messages."""
        return self.source.name

    @property
    def n_rows(self) -> int:
        """The number of rows before filtering and sampling."""
        return self.source.n_rows

    def has_no_nulls(self, column: str) -> bool:
        """Return True if metadata proves that `column` has no nulls."""
        return self.source.has_no_nulls(column)

    def read(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield `columns` of the selected rows, in nonempty batches."""
        rng_key = derive_rng_key(_HOLDOUT_SEED, RandomStream.GATE, self.sample_index)
        row_offset = 0
        for batch in self.source.read(columns):
            is_sampled = generate_uniform(rng_key, row_offset, len(batch)) < self.fraction
            is_selected = ~is_sampled if self.is_complement else is_sampled
            row_offset += len(batch)
            if is_selected.any():
                yield batch.filter(is_selected)
