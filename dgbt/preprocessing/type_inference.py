"""Infers the properties of an input that only its rows reveal: a vector's length, and whether decimals fit an int64."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import or_

import pyarrow as pa
import pyarrow.compute as pc

from dgbt.data.arrow_types import get_value_type, unwrap_array
from dgbt.data.casting import cast_to_storage
from dgbt.data.schema import Input
from dgbt.data.vectors import get_vector_lengths
from dgbt.errors import DataError
from dgbt.preprocessing.column_resolver import ColumnResolver
from dgbt.preprocessing.column_selection import UNKNOWN_LENGTH, check_size_limits
from dgbt.preprocessing.partitions import IndexedPartition
from dgbt.preprocessing.row_splitter import RowBatch, RowSplitter
from dgbt.utils.executor import Executor


def make_null_input(name: str) -> Input:
    """Return the input for a column that has no value in any training row."""
    return Input(name, "null", "float64")


def infer_vector_lengths(
    inputs: Sequence[Input], partitions: Sequence[IndexedPartition], splitter: RowSplitter, executor: Executor
) -> list[Input]:
    """Return `inputs` with each unknown vector length set to that of the first vector in the training rows.

    Partitions are read only until every length is known. A column without any vector becomes a null input. Raises
    DataError if a first vector is empty, or a size limit is exceeded.
    """
    unresolved = [column for column in inputs if column.length == UNKNOWN_LENGTH]
    resolved: dict[str, Input] = {}
    for partition in partitions:
        if not unresolved:
            break
        resolved |= executor.map(partial(_read_first_vector_lengths, splitter, unresolved), [partition])[0]
        unresolved = [column for column in unresolved if column.name not in resolved]
    resolved |= {column.name: make_null_input(column.name) for column in unresolved}
    resolved_inputs = [resolved.get(column.name, column) for column in inputs]
    check_size_limits(resolved_inputs)
    return resolved_inputs


def infer_decimal_storage(
    inputs: Sequence[Input],
    resolver: ColumnResolver,
    partitions: Sequence[IndexedPartition],
    splitter: RowSplitter,
    executor: Executor,
) -> list[Input]:
    """Return `inputs` with exact int64 storage in place of float64 for each decimal column whose values fit it.

    Many writers declare 38 digits regardless of the values, so the type alone cannot decide. This takes one pass over
    such columns.
    """
    candidates = []
    for column in inputs:
        if column.type == "decimal" and column.storage == "float64" and column.length is None:
            scale = get_value_type(resolver.types[column.name]).scale
            candidates.append(replace(column, storage="int64", scale=max(scale, 0)))
    if not candidates:
        return list(inputs)
    overflowing_names = executor.reduce(partial(_find_overflowing_columns, splitter, candidates), partitions, or_)
    exact_inputs = {column.name: column for column in candidates if column.name not in overflowing_names}
    return [exact_inputs.get(column.name, column) for column in inputs]


def _read_first_vector_lengths(
    splitter: RowSplitter, inputs: list[Input], partition: IndexedPartition
) -> dict[str, Input]:
    """Return, by name and with its length, each of `inputs` that has a vector in the partition's training rows."""
    resolved: dict[str, Input] = {}

    def resolve_lengths(batch: RowBatch) -> None:
        for column in inputs:
            if batch.is_validation or column.name in resolved:
                continue
            vectors = unwrap_array(batch.rows[column.name]).drop_null()
            if len(vectors) == 0:
                continue
            length = int(get_vector_lengths(vectors[:1], column.encoding)[0])
            if length == 0:
                raise DataError(
                    f"Column {column.name!r} in {batch.source_name} holds an empty vector. Give all vectors one "
                    f"length and write null for a missing one, or pass exclude={[column.name]!r}."
                )
            resolved[column.name] = replace(column, length=length)

    for _ in splitter.map_batches(resolve_lengths, partition, inputs):
        if len(resolved) == len(inputs):
            break
    return resolved


def _find_overflowing_columns(splitter: RowSplitter, inputs: list[Input], partition: IndexedPartition) -> set[str]:
    overflowing_names = set()

    def check_batch(batch: RowBatch) -> None:
        for column in inputs:
            extremes = pa.array(pc.min_max(unwrap_array(batch.rows[column.name])).values())
            inexact = cast_to_storage(extremes, column).inexact
            if inexact is not None and inexact.any():
                overflowing_names.add(column.name)

    splitter.visit_training_batches(check_batch, partition, inputs)
    return overflowing_names
