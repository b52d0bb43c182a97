"""Decoding a Parquet row group in bounded memory, however many rows and columns it has.

Arrow's reader buffers a page and a dictionary for every column that it decodes. A wide row group is therefore decoded
in *column groups*, one after the other, whose batches are then joined into complete rows.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from math import ceil
from pathlib import Path
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from dgbt.io.parquet_metadata import is_written_by_fastparquet, make_parquet_reader
from dgbt.io.partitioning import SMALL_BATCH_ROWS, RowRange, get_batch_row_count, split_evenly
from dgbt.io.schema_unification import FileSchema
from dgbt.utils.spill_file import SpillFile
from dgbt.utils.system import get_scratch_directory

_MAX_BUFFERED_BYTES = 128 << 20  # in Arrow's decoders, or as decoded column groups
_DECODER_BYTES_PER_GROUP = 16 << 20
_MAX_DECODER_BYTES_PER_COLUMN = 3 << 20  # a dictionary, and a page before and after decompression
_REMOTE_BUFFER_BYTES = 32 << 20  # the bytes of a remote row group that are downloaded ahead of decoding
_LOCAL_BUFFER_BYTES = 16 << 10  # this only buffers page headers, because each page is read with one call
_MIN_ROWS_TO_MEASURE = 257  # inspecting the column chunks of a smaller row group costs more than it saves
_PHYSICAL_TYPE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}  # the other types take at least 8

type _TableLoader = Callable[[], pa.Table]


class Projection(NamedTuple):
    """The columns to read, with derived values that are computed once rather than for each of many small files."""

    schema: pa.Schema
    types: Mapping[str, pa.DataType]
    fixed_width_row_bytes: int
    variable_width_columns: frozenset[str]

    @classmethod
    def from_schema(cls, schema: pa.Schema) -> Self:
        """Return the projection of all columns of `schema`."""
        types = dict(zip(schema.names, schema.types, strict=True))
        bit_widths = {
            name: arrow_type.bit_width
            for name, arrow_type in types.items()
            if pa.types.is_primitive(arrow_type) and arrow_type != pa.null()
        }
        return cls(schema, types, sum(bit_widths.values()) // 8, frozenset(types.keys() - bit_widths.keys()))


@dataclass(frozen=True)
class RowGroupReader:
    """A reader of the row groups of one open file. Wide row groups may spill to `cache_dir`."""

    source: pa.NativeFile
    metadata: pq.FileMetaData
    is_local: bool
    cache_dir: Path | None

    def read_range(self, row_range: RowRange, projection: Projection) -> Iterator[pa.RecordBatch]:
        """Yield the rows of `row_range`, with the projected columns that the file has, in their stored types."""
        row_group = self.metadata.row_group(row_range.chunk_index)
        names = list(projection.types)
        dictionary_columns, decoded_bytes = _measure_row_group(row_group, projection)
        remote_buffer_bytes = max(_REMOTE_BUFFER_BYTES // max(len(names), 1), _LOCAL_BUFFER_BYTES)
        reader = make_parquet_reader(
            self.source,
            metadata=self.metadata,
            read_dictionary=dictionary_columns,
            pre_buffer=not self.is_local and row_group.total_byte_size <= _REMOTE_BUFFER_BYTES,
            buffer_size=_LOCAL_BUFFER_BYTES if self.is_local else remote_buffer_bytes,
        )
        batch_rows = get_batch_row_count(row_group.num_rows, decoded_bytes)
        decode_columns = partial(_decode_range, reader, row_range, batch_rows)

        bytes_per_column = self._estimate_decoder_bytes(row_group)
        if bytes_per_column * len(names) > _MAX_BUFFERED_BYTES:
            # Drop the columns that the file lacks: a column group without columns could not count its rows.
            names = [name for name in FileSchema.from_arrow(reader.schema_arrow).names if name in projection.types]
        decoder_bytes = bytes_per_column * len(names)
        if len(names) < 2 or decoder_bytes <= _MAX_BUFFERED_BYTES:
            return decode_columns(names)
        n_groups = min(ceil(decoder_bytes / _DECODER_BYTES_PER_GROUP), len(names))
        column_groups = [decode_columns(names[start:stop]) for start, stop in split_evenly(len(names), n_groups)]
        fits_in_memory = decoded_bytes * row_range.n_rows <= _MAX_BUFFERED_BYTES * row_group.num_rows
        return self._join_column_groups(column_groups, fits_in_memory)

    def _estimate_decoder_bytes(self, row_group: pq.RowGroupMetaData) -> float:
        """Estimate the memory that Arrow's decoder needs for one column."""
        column_chunk_bytes = 1.5 * float(row_group.total_byte_size) / int(row_group.num_columns)
        if is_written_by_fastparquet(self.metadata):  # it writes each column chunk as a single page
            return column_chunk_bytes
        return min(column_chunk_bytes, _MAX_DECODER_BYTES_PER_COLUMN)

    def _join_column_groups(
        self, column_groups: Sequence[Iterator[pa.RecordBatch]], fits_in_memory: bool
    ) -> Iterator[pa.RecordBatch]:
        """Decode and store one column group at a time, and then yield batches with the columns of all groups."""
        with closing(SpillFile(get_scratch_directory(self.cache_dir))) as spill_file:
            store_table = _store_in_memory if fits_in_memory else spill_file.write_table
            loader_queues = [
                deque(store_table(pa.Table.from_batches([batch])) for batch in batches) for batches in column_groups
            ]
            for tables in _align_column_groups(loader_queues):
                names = [name for table in tables for name in table.column_names]
                columns = [column for table in tables for column in table.columns]
                yield from pa.Table.from_arrays(columns, names).to_batches()


def _store_in_memory(table: pa.Table) -> _TableLoader:
    return lambda: table


def _align_column_groups(loader_queues: Sequence[deque[_TableLoader]]) -> Iterator[list[pa.Table]]:
    """Yield lists of tables with the same rows, one table per column group.

    The groups' batches can differ in length, because Arrow ends a batch early before it exceeds 2 GB of text.
    """
    remainders = [pa.Table.from_arrays([], [])] * len(loader_queues)
    while loader_queues[0] or len(remainders[0]):
        tables = [
            remainder if len(remainder) else loaders.popleft()()
            for remainder, loaders in zip(remainders, loader_queues, strict=True)
        ]
        n_rows = min(map(len, tables))
        yield [table.slice(0, n_rows) for table in tables]
        remainders = [table.slice(n_rows) for table in tables]


def _decode_range(
    reader: pq.ParquetFile, row_range: RowRange, batch_rows: int, names: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """Decode the columns `names` of `row_range`. Arrow cannot seek in a row group, so preceding rows are skipped."""
    batch_stop = 0
    for batch in reader.iter_batches(batch_rows, [row_range.chunk_index], names, use_threads=False):
        batch_start = batch_stop
        batch_stop += len(batch)
        if batch_stop > row_range.start:
            start = max(row_range.start, batch_start)
            stop = min(row_range.stop, batch_stop)
            yield batch.slice(start - batch_start, stop - start)
        if batch_stop >= row_range.stop:
            return
    raise ValueError(f"row group {row_range.chunk_index} has only {batch_stop} rows, fewer than the footer declares")


def _measure_row_group(row_group: pq.RowGroupMetaData, projection: Projection) -> tuple[list[str], int]:
    """Return the text columns to read dictionary-encoded, and the estimated bytes of the decoded projection."""
    dictionary_columns: list[str] = []
    decoded_bytes = projection.fixed_width_row_bytes * row_group.num_rows
    if not projection.variable_width_columns or row_group.num_rows < _MIN_ROWS_TO_MEASURE:
        return dictionary_columns, decoded_bytes
    for column_chunk in map(row_group.column, range(row_group.num_columns)):
        path = column_chunk.path_in_schema
        # The path of a list's elements has one or two more components than the column name, as in "x.list.element".
        if projection.variable_width_columns.isdisjoint((path, path.rsplit(".", 1)[0], path.rsplit(".", 2)[0])):
            continue
        stored_bytes = column_chunk.total_uncompressed_size
        n_values = column_chunk.num_values
        # Writers fall back to plain encoding once a dictionary exceeds about 1 MB, and Arrow would then append every
        # new value to its dictionary. A chunk without fallback has at most 3 bytes per index, plus the dictionary.
        is_fully_encoded = column_chunk.has_dictionary_page and stored_bytes <= 3 * n_values + (2 << 20)
        if projection.types.get(path) == pa.string() and is_fully_encoded and n_values >= SMALL_BATCH_ROWS:
            dictionary_columns.append(path)
        decoded_bytes += max(stored_bytes, n_values * _PHYSICAL_TYPE_BYTES.get(column_chunk.physical_type, 8))
    return dictionary_columns, decoded_bytes
