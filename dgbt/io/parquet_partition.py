"""The `Partition` of Parquet sources, which reads row ranges from one or more files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dgbt.io import hive
from dgbt.io.arrow_file import open_arrow_file
from dgbt.io.filters import Filter
from dgbt.io.parquet_metadata import FileVersion
from dgbt.io.partitioning import RowRange, rebatch
from dgbt.io.row_group_pruning import prune_row_groups
from dgbt.io.row_group_reader import Projection, RowGroupReader
from dgbt.io.schema_unification import UnifiedSchema, cast_to_schema


class FileFragment(NamedTuple):
    """Consecutive rows of one file.

    Attributes
    ----------
    file
        The file, which must be unchanged when it is read.
    ranges
        The rows. Each `chunk_index` is the index of a row group in the file.
    partition_values
        The constant columns that the file's Hive directories provide.
    residual_filter
        The predicates that the partition values do not decide.
    """

    file: FileVersion
    ranges: tuple[RowRange, ...]
    partition_values: hive.PartitionValues
    residual_filter: Filter


@dataclass(frozen=True)
class ParquetPartition:
    """A `Partition` that consists of fragments of Parquet files."""

    fragments: tuple[FileFragment, ...] = field(repr=False)
    unified_schema: UnifiedSchema = field(repr=False)
    columns_without_nulls: frozenset[str] = field(repr=False)
    cache_dir: Path | None = field(repr=False)

    @property
    def name(self) -> str:
        """The path of the file, or the range of paths, for error messages."""
        first_path = self.fragments[0].file.path
        last_path = self.fragments[-1].file.path
        return str(first_path) if len(self.fragments) == 1 else f"one of the files from {first_path} to {last_path}"

    @property
    def n_rows(self) -> int:
        """The number of rows before filtering."""
        return sum(row_range.n_rows for fragment in self.fragments for row_range in fragment.ranges)

    def has_no_nulls(self, column: str) -> bool:
        """Return whether the footers and the Hive directories prove that `column` has no nulls."""
        return column in self.columns_without_nulls

    def split_by_file(self) -> dict[str, ParquetPartition]:
        """Return the same rows as one partition per file, keyed by the file's path in `Dataset.files`."""
        return {str(fragment.file.path): replace(self, fragments=(fragment,)) for fragment in self.fragments}

    def read(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield `columns` of the rows that pass the filter, as `Partition.read` specifies."""
        return rebatch(self._read_fragments(list(columns)))

    def _read_fragments(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        projections: dict[tuple[str, ...], Projection] = {}
        for fragment in self.fragments:
            filter_columns = tuple(fragment.residual_filter.columns)
            if filter_columns not in projections:
                schema = self.unified_schema.select_columns([*columns, *filter_columns], self.name)
                projections[filter_columns] = Projection.from_schema(schema)
            batches = self._read_fragment(fragment, projections[filter_columns])
            yield from fragment.residual_filter.filter_batches(batches, columns)

    def _read_fragment(self, fragment: FileFragment, projection: Projection) -> Iterator[pa.RecordBatch]:
        """Yield the fragment's batches in the projected schema, and check that its file did not change meanwhile."""
        source_name = str(fragment.file.path)
        hive_scalars = {
            name: hive.parse_partition_value(name, text, projection.types[name], source_name)
            for name, text in fragment.partition_values.items()
            if name in projection.types
        }
        action = f"read column {projection.schema.names[0]!r} of" if len(projection.types) == 1 else "read"
        with fragment.file.path.translate_errors(action):
            try:
                for batch in self._decode_row_groups(fragment, projection):
                    for name, scalar in hive_scalars.items():
                        batch = batch.append_column(name, pa.repeat(scalar, len(batch)))
                    yield cast_to_schema(batch, projection.schema, source_name)
            except Exception:
                fragment.file.check_unchanged()  # a concurrent write is the likely cause, and has a clearer message
                raise
            fragment.file.check_unchanged()

    def _decode_row_groups(self, fragment: FileFragment, projection: Projection) -> Iterator[pa.RecordBatch]:
        file = fragment.file
        with open_arrow_file(file.path, file.size) as source:
            footer = file.read_footer(source)
            metadata = pq.read_metadata(pa.BufferReader(footer))
            reader = RowGroupReader(source, metadata, file.path.is_local, self.cache_dir)
            for row_range in prune_row_groups(footer, fragment.ranges, fragment.residual_filter, projection.types):
                yield from reader.read_range(row_range, projection)
