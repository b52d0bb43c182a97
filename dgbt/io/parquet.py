"""The Parquet source: lists the files, prunes Hive directories, unifies the schemas and plans the partitions."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from math import ceil
from typing import Any, NamedTuple

import pyarrow as pa

from dgbt.errors import DataError
from dgbt.io import hive
from dgbt.io.dataset import Dataset
from dgbt.io.filters import Filter
from dgbt.io.listing import list_files
from dgbt.io.open_request import OpenRequest
from dgbt.io.parquet_metadata import ParquetMetadata, read_metadata
from dgbt.io.parquet_partition import FileFragment, ParquetPartition
from dgbt.io.partitioning import plan_partitions, split_evenly
from dgbt.io.schema_unification import FileSchema, UnifiedSchema, unify_schemas
from dgbt.utils.executor import Executor
from dgbt.utils.filesystem import StoragePath

_MIN_FILES_PER_TASK = 16
_MAX_FILES_PER_TASK = 500


class _FileEntry(NamedTuple):
    metadata: ParquetMetadata
    partition_values: hive.PartitionValues  # excludes the columns that the file itself stores
    residual_filter: Filter  # the predicates that the partition values do not decide


def open_parquet(request: OpenRequest) -> Dataset | None:
    """Open Parquet files, directories or globs by reading their footers. Return None if the data is not paths."""
    if not request.urls:
        return None
    listing = list_files(request.urls, request.options.storage_options)
    partition_values = {path: hive.get_partition_values(path.path) for path in listing.files}
    residual_filters = _prune_files(partition_values, request.row_filter)
    new_paths = _find_unpinned_paths(residual_filters, request.pinned_files)
    all_metadata = _read_all_metadata([path for path in residual_filters if path not in new_paths], request.executor)
    files = [metadata.file.to_json() for metadata in all_metadata]
    _check_pinned_files(files, request.pinned_files or ())

    # The types of an empty file may be its writer's guesses, so it is ignored unless all files are empty.
    all_metadata = [metadata for metadata in all_metadata if any(metadata.row_group_sizes)] or all_metadata
    named_schemas = ((metadata.schema, str(metadata.file.path)) for metadata in all_metadata)
    unified_schema = unify_schemas(named_schemas, request.required_columns)

    # Pruned files take part in the inference, so that the type of a Hive column does not depend on the filter.
    hive_types = hive.infer_column_types(
        (values for path, values in partition_values.items() if path not in new_paths), request.required_columns
    )
    # A Hive directory at or above the root is constant, so it becomes a column only if it is required.
    hidden_columns = hive.get_partition_values(f"{listing.root}/").keys() - request.required_columns.keys()
    unified_schema = _add_hive_columns(unified_schema, hive_types, hidden_columns)

    entries = []
    for metadata in all_metadata:
        path = metadata.file.path
        values = _drop_stored_columns(partition_values[path], metadata.schema)
        entries.append(_FileEntry(metadata, values, residual_filters[path]))
    _check_residual_filters(entries, unified_schema)
    return Dataset(
        schema=unified_schema.schema,
        partitions=list(_build_partitions(entries, unified_schema, request)),
        files=files,
        new_files=sorted(map(str, new_paths)),
        is_filtered=not all(entry.residual_filter.accepts_all_rows for entry in entries),
    )


def _prune_files(
    partition_values: Mapping[StoragePath, hive.PartitionValues], row_filter: Filter
) -> dict[StoragePath, Filter]:
    """Return the residual filter of each file whose Hive directories do not rule out all of its rows."""
    all_filters = hive.compute_residual_filters(row_filter, list(partition_values.values()))
    residual_filters = {
        path: residual_filter
        for path, residual_filter in zip(partition_values, all_filters, strict=True)
        if not residual_filter.rejects_all_rows
    }
    if not residual_filters:
        last_path = list(partition_values)[-1]
        raise DataError(f"No directory passes the filters on {row_filter.columns}. The last file is {last_path}.")
    return residual_filters


def _find_unpinned_paths(
    paths: Collection[StoragePath], pinned_files: Sequence[Mapping[str, Any]] | None
) -> set[StoragePath]:
    if pinned_files is None:
        return set()
    pinned_paths = {file["path"] for file in pinned_files}
    return {path for path in paths if str(path) not in pinned_paths}


def _check_pinned_files(files: Sequence[Mapping[str, Any]], pinned_files: Sequence[Mapping[str, Any]]) -> None:
    files_by_path = {file["path"]: file for file in files}
    for pinned_file in pinned_files:
        path = pinned_file["path"]
        if files_by_path.get(path) != pinned_file:
            change = "has changed" if path in files_by_path else "is no longer in the data"
            raise DataError(
                f"{path} {change} since the checkpoint was written. Restore it, or restart with another checkpoint "
                "directory."
            )


def _read_all_metadata(paths: Sequence[StoragePath], executor: Executor) -> list[ParquetMetadata]:
    min_tasks = ceil(len(paths) / _MAX_FILES_PER_TASK)
    max_tasks = ceil(len(paths) / _MIN_FILES_PER_TASK)
    n_tasks = max(min_tasks, min(executor.parallelism, max_tasks))
    path_batches = [paths[start:stop] for start, stop in split_evenly(len(paths), n_tasks)]
    results = [metadata for batch in executor.map(read_metadata, path_batches) for metadata in batch]
    # Restore the original paths: workers return copies of the file system, which need not compare equal to it.
    return [
        metadata._replace(file=metadata.file._replace(path=path)) for metadata, path in zip(results, paths, strict=True)
    ]


def _add_hive_columns(
    unified_schema: UnifiedSchema, hive_types: Mapping[str, pa.DataType], hidden_columns: Collection[str]
) -> UnifiedSchema:
    """Append the Hive columns. If the files store a column of the same name, its type takes precedence."""
    column_types = dict(zip(unified_schema.schema.names, unified_schema.schema.types, strict=True))
    for name, hive_type in hive_types.items():
        if name not in hidden_columns and column_types.get(name, pa.null()) == pa.null():
            column_types[name] = hive_type
    return UnifiedSchema(pa.schema(column_types), unified_schema.column_errors)


def _drop_stored_columns(partition_values: hive.PartitionValues, schema: FileSchema) -> hive.PartitionValues:
    """Remove the columns for which the file stores values, because those take precedence."""
    if not partition_values:
        return partition_values
    stored_columns = set(schema.names) - schema.null_columns
    return {name: text for name, text in partition_values.items() if name not in stored_columns}


def _check_residual_filters(entries: Sequence[_FileEntry], unified_schema: UnifiedSchema) -> None:
    """Check each predicate that will be evaluated on rows, once. Predicates need not be hashable."""
    predicates = {id(predicate): predicate for entry in entries for predicate in entry.residual_filter.predicates}
    Filter((tuple(predicates.values()),)).check_columns(unified_schema)


def _build_partitions(
    entries: Sequence[_FileEntry], unified_schema: UnifiedSchema, request: OpenRequest
) -> Iterator[ParquetPartition]:
    # The chunks to plan are the row groups of all files, in order.
    chunk_row_counts: list[int] = []
    chunk_entry_indices: list[int] = []
    first_chunk_indices: list[int] = []
    for entry_index, entry in enumerate(entries):
        first_chunk_indices.append(len(chunk_row_counts))
        chunk_row_counts += entry.metadata.row_group_sizes
        chunk_entry_indices += [entry_index] * len(entry.metadata.row_group_sizes)

    for partition_ranges in plan_partitions(chunk_row_counts, request.executor.parallelism):
        fragments = []
        nonnull_column_sets = set()
        ranges_by_entry = groupby(partition_ranges, key=lambda row_range: chunk_entry_indices[row_range.chunk_index])
        for entry_index, ranges in ranges_by_entry:
            entry = entries[entry_index]
            offset = first_chunk_indices[entry_index]
            file_ranges = tuple(row_range._replace(chunk_index=row_range.chunk_index - offset) for row_range in ranges)
            fragments.append(
                FileFragment(entry.metadata.file, file_ranges, entry.partition_values, entry.residual_filter)
            )
            nonnull_column_sets.add(_get_columns_without_nulls(entry))
        columns_without_nulls = frozenset.intersection(*nonnull_column_sets)
        yield ParquetPartition(tuple(fragments), unified_schema, columns_without_nulls, request.options.cache_dir)


def _get_columns_without_nulls(entry: _FileEntry) -> frozenset[str]:
    hive_columns = (name for name, text in entry.partition_values.items() if not hive.is_possibly_null(text))
    return entry.metadata.columns_without_nulls.union(hive_columns)
