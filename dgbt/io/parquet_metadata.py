"""Reading the footers of Parquet files, and detecting files that change during a run."""

import re
import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dgbt.errors import DataError
from dgbt.io.schema_unification import FileSchema
from dgbt.utils.filesystem import StoragePath, map_paths

_MAGIC = b"PAR1"
_ENCRYPTED_MAGIC = b"PARE"
_TRAILER_BYTES = 8  # a file ends with the length of its metadata, as a 4-byte integer, and the magic number
_FOOTER_READ_BYTES = 64 << 10  # the size of the first request, which usually covers the entire footer
_TEXT_FILE_SUFFIX = re.compile(r"\.(csv|tsv|txt)(\.\w+)?$", re.IGNORECASE)


class FileVersion(NamedTuple):
    """A Parquet file, as it was when the dataset was opened."""

    path: StoragePath
    size: int
    version: str  # see `StoragePath.get_version`
    footer_checksum: int

    def to_json(self) -> dict[str, Any]:
        """Return the entry of `Dataset.files`. Models, checkpoints and jobs store it, so it must not change."""
        return {"path": str(self.path), "size": self.size, "version": f"{self.version}/{self.footer_checksum:08x}"}

    def read_footer(self, source: pa.NativeFile) -> bytes:
        """Read the footer again from the open file `source`. Raises DataError if it has changed."""
        footer = _read_footer(self.path, self.size, lambda start, stop: source.read_at(stop - start, start))
        if zlib.crc32(footer) != self.footer_checksum:
            raise self._make_change_error("was rewritten")
        return footer

    def check_unchanged(self) -> None:
        """Raise DataError if the file has been removed, or its size or version has changed."""
        try:
            if self.path.get_version() != (self.size, self.version):
                raise self._make_change_error("changed")
        except FileNotFoundError:
            raise self._make_change_error("was removed") from None

    def _make_change_error(self, change: str) -> DataError:
        return DataError(f"{self.path} {change} during the run. Run again when no process is writing to the data.")


class ParquetMetadata(NamedTuple):
    """The information from a file's footer that is needed to plan the partitions."""

    file: FileVersion
    schema: FileSchema
    row_group_sizes: tuple[int, ...]  # in rows
    columns_without_nulls: frozenset[str]


def make_parquet_reader(source: pa.NativeFile, **reader_options: Any) -> pq.ParquetFile:
    """Open `source` with the settings that every reader must share, and any other options of `pq.ParquetFile`."""
    # In nanoseconds, Spark's INT96 timestamps would overflow outside the years 1677 to 2262.
    return pq.ParquetFile(source, coerce_int96_timestamp_unit="us", page_checksum_verification=True, **reader_options)


def is_written_by_fastparquet(metadata: pq.FileMetaData) -> bool:
    """Return whether fastparquet wrote the file, whose pages and statistics need special handling."""
    return (metadata.created_by or "").startswith("fastparquet")


def read_metadata(paths: Sequence[StoragePath]) -> list[ParquetMetadata]:
    """Read the metadata of each file. Raises DataError if one is missing, truncated or not Parquet."""
    interned_sets: dict[frozenset[str], frozenset[str]] = {}  # sharing equal sets keeps 10,000 results small

    def read_and_intern(path: StoragePath) -> ParquetMetadata:
        metadata = _read_file_metadata(path)
        names = metadata.columns_without_nulls
        return metadata._replace(columns_without_nulls=interned_sets.setdefault(names, names))

    return map_paths(read_and_intern, paths)


def _read_file_metadata(path: StoragePath) -> ParquetMetadata:
    with path.translate_errors("read"):
        try:
            size, version = path.get_version()
        except FileNotFoundError:
            raise DataError(
                f"{path} was listed, but cannot be found. On a cluster, every worker must be able to read that path."
            ) from None
        footer = _read_footer(path, size, path.read_range)
        reader = make_parquet_reader(pa.BufferReader(footer))
        row_groups = [reader.metadata.row_group(index) for index in range(reader.metadata.num_row_groups)]
        row_group_sizes = tuple(row_group.num_rows for row_group in row_groups)
        n_rows = sum(row_group_sizes)
        null_counts = _sum_null_counts([row_group for row_group in row_groups if row_group.num_rows])
        null_columns = frozenset(name for name, count in null_counts.items() if count == n_rows)
        schema = _parse_schema(reader.schema_arrow.serialize().to_pybytes(), null_columns)
    # The null count of a list's elements includes the null lists.
    columns_without_nulls = frozenset(
        name.removesuffix(".list.element") for name, count in null_counts.items() if count == 0
    )
    file = FileVersion(path, size, version, zlib.crc32(footer))
    return ParquetMetadata(file, schema, row_group_sizes, columns_without_nulls)


@lru_cache(maxsize=16)
def _parse_schema(serialized_schema: bytes, null_columns: frozenset[str]) -> FileSchema:
    """Parse an Arrow schema. The cache makes files with equal schemas share one object, which unifies faster."""
    arrow_schema = pa.ipc.read_schema(pa.py_buffer(serialized_schema))
    return FileSchema.from_arrow(arrow_schema)._replace(null_columns=null_columns)


def _sum_null_counts(row_groups: Sequence[pq.RowGroupMetaData]) -> dict[str, int]:
    """Return the total null count of each leaf column that has one in the statistics of every row group."""
    totals = {}
    for column_index in range(row_groups[0].num_columns if row_groups else 0):
        column_chunks = [row_group.column(column_index) for row_group in row_groups]
        null_counts = [getattr(column_chunk.statistics, "null_count", None) for column_chunk in column_chunks]
        if None not in null_counts:
            totals[column_chunks[0].path_in_schema] = sum(filter(None, null_counts))
    return totals


def _read_footer(path: StoragePath, size: int, read_range: Callable[[int, int], bytes]) -> bytes:
    """Return the bytes from the start of the metadata to the end of the file, which Arrow can open as a file."""
    tail = read_range(max(size - _FOOTER_READ_BYTES, 0), size) if size else b""
    footer_size = int.from_bytes(tail[-_TRAILER_BYTES : -len(_MAGIC)], "little") + _TRAILER_BYTES
    if not tail.endswith(_MAGIC) or footer_size > size:
        header = read_range(0, len(_MAGIC)) if size else b""
        raise DataError(_describe_invalid_file(path, header))
    return tail[-footer_size:] if footer_size <= len(tail) else read_range(size - footer_size, size)


def _describe_invalid_file(path: StoragePath, header: bytes) -> str:
    """Return the error message for a file without a Parquet footer. `header` is its first bytes."""
    if header == _ENCRYPTED_MAGIC:
        return f"{path} is encrypted. Pass it as an Arrow stream from a reader that has its keys."
    if _MAGIC.startswith(header):
        return (
            f"{path} is truncated: it has no Parquet footer. It may still be being written; if not, remove or "
            "replace it."
        )
    glob_hint = "To skip it, select the Parquet files with a glob, such as 'directory/**/*.parquet'."
    if _TEXT_FILE_SUFFIX.search(path.path):
        return (
            f"{path} is not Parquet. Pass CSV as a Dask frame: "
            f"dgbt.train(dask.dataframe.read_csv({str(path)!r}), target). {glob_hint}"
        )
    return f"{path} is not a Parquet file. {glob_hint}"
