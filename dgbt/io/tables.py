"""The sources that are not files: in-memory frames, Dask frames and Arrow streams.

Each opener puts the rows into a `TableStore` as a list of chunks, from which any task can load them.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import pyarrow as pa

from dgbt.errors import DataError, Error
from dgbt.io.dataframes import FRAME_SOURCE_NAME, convert_to_flat_table, is_instance_by_name, make_columnless_table
from dgbt.io.dataset import Dataset
from dgbt.io.filters import Filter
from dgbt.io.open_request import OpenRequest
from dgbt.io.partitioning import (
    BATCH_BYTES,
    RowRange,
    get_batch_row_count,
    get_partition_count,
    plan_partitions,
    rebatch,
    split_evenly,
)
from dgbt.io.schema_unification import FileSchema, UnifiedSchema, cast_to_schema, flatten_structs, unify_schemas
from dgbt.utils.executor import TableRef, TableStore

_STREAM_SOURCE_NAME = "the stream"


def open_in_memory_table(request: OpenRequest) -> Dataset | None:
    """Open a pandas or Polars DataFrame, or an Arrow table or batch, without copying it. Return None otherwise."""
    data = request.data
    is_frame = is_instance_by_name(data, "pandas", "DataFrame") or is_instance_by_name(data, "polars", "DataFrame")
    if not is_frame and not isinstance(data, pa.Table | pa.RecordBatch):
        return None
    store = request.open_table_store()
    table, schema = convert_to_flat_table(data, _get_required_columns(request))
    metadata = _TableMetadata.from_table(table, schema)
    # A worker fetches an entire chunk at once, so a chunk is limited to the size of a few batches.
    n_chunks = max(get_partition_count(len(table), request.executor.parallelism), table.nbytes // (4 * BATCH_BYTES))
    chunks = []
    for start, stop in split_evenly(len(table), n_chunks):
        load_columns = store.put_in_memory(table.slice(start, stop - start))
        chunks.append(_TableChunk(FRAME_SOURCE_NAME, metadata._replace(n_rows=stop - start), load_columns))
    return _build_dataset(chunks, request)


def open_dask_dataframe(request: OpenRequest) -> Dataset | None:
    """Open a Dask DataFrame by computing it once, where the tasks run. Return None for other data."""
    if not is_instance_by_name(request.data, "dask.dataframe", "DataFrame"):
        return None
    store = request.open_table_store()
    convert = partial(_convert_dask_partition, _get_required_columns(request))
    try:
        stored_tables = store.compute_tables(request.data.to_delayed(), convert)
    except Error:
        raise
    except Exception as error:  # the user's task graph can raise anything
        raise DataError(f"Cannot compute the Dask frame: {type(error).__name__}: {error}") from error
    chunks = [
        _TableChunk(f"partition {index}", metadata, load_columns)
        for index, (metadata, load_columns) in enumerate(stored_tables)
    ]
    return _build_dataset(chunks, request)


def open_arrow_stream(request: OpenRequest) -> Dataset | None:
    """Open an object with an Arrow stream by copying it to disk. Return None for other data.

    The stream is read only once, because a second read may fail or yield the rows in another order.
    """
    if not hasattr(request.data, "__arrow_c_stream__"):
        return None
    store = request.open_table_store()
    try:
        with pa.RecordBatchReader.from_stream(request.data) as reader:
            chunks = _spill_stream(reader, store)
    except Error:
        raise
    except Exception as error:  # each producer has its own exception types
        raise DataError(f"Cannot read the Arrow stream of {type(request.data).__name__}: {error}") from error
    return _build_dataset(chunks, request)


class _TableMetadata(NamedTuple):
    """The information about a stored table that is needed to plan the partitions."""

    schema: FileSchema
    n_rows: int
    columns_without_nulls: frozenset[str]

    @classmethod
    def from_table(cls, table: pa.Table, schema: FileSchema) -> Self:
        """Count the rows of `table`, and find its columns without nulls."""
        columns_without_nulls = frozenset(
            name
            for name, array in zip(table.column_names, table.columns, strict=True)
            # The null count of an encoded or nested column ignores the nulls in its child array.
            if array.null_count == 0 and not hasattr(array.type, "value_type")
        )
        return cls(schema, len(table), columns_without_nulls)


class _TableChunk(NamedTuple):
    """A stored table. `source_name` identifies it in error messages."""

    source_name: str
    metadata: _TableMetadata
    load_columns: TableRef


@dataclass(frozen=True)
class TablePartition:
    """A `Partition` that consists of row ranges of stored tables."""

    ranges: tuple[tuple[_TableChunk, RowRange], ...] = field(repr=False)
    unified_schema: UnifiedSchema = field(repr=False)
    row_filter: Filter = field(repr=False)

    @property
    def name(self) -> str:
        """The location of the rows, for error messages."""
        first_chunk, _ = self.ranges[0]
        last_chunk, _ = self.ranges[-1]
        if first_chunk.source_name == last_chunk.source_name:
            return first_chunk.source_name
        return f"the rows from {first_chunk.source_name} to {last_chunk.source_name}"

    @property
    def n_rows(self) -> int:
        """The number of rows before filtering."""
        return sum(row_range.n_rows for _, row_range in self.ranges)

    def has_no_nulls(self, column: str) -> bool:
        """Return whether `column` is readable and has no nulls in any chunk."""
        if column in self.unified_schema.column_errors:
            return False
        return all(column in chunk.metadata.columns_without_nulls for chunk, _ in self.ranges)

    def read(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield `columns` of the rows that pass the filter, as `Partition.read` specifies."""
        schema = self.unified_schema.select_columns([*columns, *self.row_filter.columns], self.name)
        return rebatch(self.row_filter.filter_batches(self._read_unfiltered(schema), list(columns)))

    def _read_unfiltered(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for chunk, row_range in self.ranges:
            stored_names = set(chunk.metadata.schema.names)
            names = [name for name in schema.names if name in stored_names]
            if names:
                table = chunk.load_columns(names).slice(row_range.start, row_range.n_rows)
            else:
                table = make_columnless_table(row_range.n_rows)
            for batch in table.to_batches(get_batch_row_count(len(table), table.nbytes)):
                if len(batch):
                    yield cast_to_schema(batch, schema, chunk.source_name)


def _get_required_columns(request: OpenRequest) -> list[str]:
    """Return the columns that must be exposed. A filter can refer to a pandas index too."""
    return [*request.required_columns, *request.row_filter.columns]


def _convert_dask_partition(required_columns: Collection[str], frame: Any) -> tuple[_TableMetadata, pa.Table]:
    table, schema = convert_to_flat_table(frame, required_columns)
    return _TableMetadata.from_table(table, schema), table


def _spill_stream(reader: pa.RecordBatchReader, store: TableStore) -> list[_TableChunk]:
    """Store each batch as a chunk on disk. An empty stream gives one empty chunk, which carries the schema."""
    schema = FileSchema.from_arrow(reader.schema)
    chunks = []
    for batch in rebatch(reader):
        table = flatten_structs(pa.Table.from_batches([batch]))
        chunks.append(
            _TableChunk(_STREAM_SOURCE_NAME, _TableMetadata.from_table(table, schema), store.put_on_disk(table))
        )
    if not chunks:
        metadata = _TableMetadata(schema, 0, frozenset())
        chunks.append(_TableChunk(_STREAM_SOURCE_NAME, metadata, store.put_in_memory(reader.schema.empty_table())))
    return chunks


def _build_dataset(chunks: Sequence[_TableChunk], request: OpenRequest) -> Dataset:
    # The types of an empty chunk may be guesses, so it is ignored unless all chunks are empty.
    chunks = [chunk for chunk in chunks if chunk.metadata.n_rows] or chunks
    named_schemas = ((chunk.metadata.schema, chunk.source_name) for chunk in chunks)
    unified_schema = unify_schemas(named_schemas, _get_required_columns(request))
    request.row_filter.check_columns(unified_schema)
    partitions = []
    for row_ranges in plan_partitions([chunk.metadata.n_rows for chunk in chunks], request.executor.parallelism):
        ranges = tuple((chunks[row_range.chunk_index], row_range) for row_range in row_ranges)
        partitions.append(TablePartition(ranges, unified_schema, request.row_filter))
    return Dataset(unified_schema.schema, partitions, is_filtered=not request.row_filter.accepts_all_rows)
