"""Skipping the row groups whose min/max statistics prove that no row passes a filter.

`pyarrow.dataset` compares the statistics, but its rules differ from those of `Predicate.evaluate`. For example, it
assumes that a row group without nulls has no missing values, although statistics ignore NaN. So it receives only a
relaxed filter, which every row that passes the real one satisfies, and the remaining rows are filtered as usual.

Pruning happens when a partition is read, so it does not move the partition boundaries.
"""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dgbt.data.arrow_types import get_type_name
from dgbt.io.filters import Filter, Predicate
from dgbt.io.parquet_metadata import is_written_by_fastparquet
from dgbt.io.partitioning import RowRange
from dgbt.io.type_promotion import CAST_ERRORS

_MIN_ROWS_TO_PRUNE = 16_384  # reading fewer rows costs little more than evaluating their statistics

type _ArrowCondition = tuple[str, str, pa.Scalar | pa.Array]  # as `pq.filters_to_expression` takes it


def prune_row_groups(
    footer: bytes, ranges: Sequence[RowRange], row_filter: Filter, column_types: Mapping[str, pa.DataType]
) -> Sequence[RowRange]:
    """Return the `ranges` of one file whose row groups may contain a row that passes `row_filter`.

    Parameters
    ----------
    footer
        The file's footer, which contains the statistics.
    ranges
        The rows to read. Each `chunk_index` is the index of a row group.
    row_filter
        The filter that will be applied to the rows.
    column_types
        The dataset's type of each column of the filter, which can differ from its type in this file.
    """
    if row_filter.accepts_all_rows or sum(row_range.n_rows for row_range in ranges) < _MIN_ROWS_TO_PRUNE:
        return ranges
    import pyarrow.dataset as ds  # this loads pandas, so it is imported only when there is a filter

    row_group_indices = [row_range.chunk_index for row_range in ranges]
    try:
        fragment = ds.ParquetFileFormat().make_fragment(pa.BufferReader(footer), row_groups=row_group_indices)
        # fastparquet computes the bounds of a categorical in the order of its categories, not of its values.
        if is_written_by_fastparquet(fragment.metadata):
            return ranges
        conjunctions = [
            _relax_conjunction(conjunction, fragment.physical_schema, column_types)
            for conjunction in row_filter.conjunctions
        ]
        if not all(conjunctions):
            return ranges
        candidates = fragment.subset(pq.filters_to_expression(conjunctions)).row_groups
    except CAST_ERRORS:  # Arrow cannot compare the statistics of every type
        return ranges
    candidate_indices = {row_group.id for row_group in candidates}
    return [row_range for row_range in ranges if row_range.chunk_index in candidate_indices]


def _relax_conjunction(
    predicates: Sequence[Predicate], file_schema: pa.Schema, column_types: Mapping[str, pa.DataType]
) -> list[_ArrowCondition]:
    """Convert the predicates that statistics can decide. Omitting the others can only admit more rows."""
    conditions = []
    for predicate in predicates:
        index = file_schema.get_field_index(predicate.column)  # it is -1 for a missing column or a struct's field
        if index >= 0:
            condition = _convert_predicate(predicate, file_schema.field(index).type, column_types[predicate.column])
            if condition is not None:
                conditions.append(condition)
    return conditions


def _convert_predicate(
    predicate: Predicate, file_type: pa.DataType, dataset_type: pa.DataType
) -> _ArrowCondition | None:
    """Return a condition on values of `file_type` that the predicate implies, or None if there is no useful one."""
    # The bounds ignore missing values, and almost never exclude a row group for a negation.
    if predicate.includes_none or predicate.operator in ("!=", "not in"):
        return None
    type_name = get_type_name(file_type)
    if type_name == "null" or type_name != get_type_name(dataset_type):
        return None
    try:
        values = [_cast_exactly(value, file_type) for value in predicate.cast_values(dataset_type)]
    except CAST_ERRORS:
        return None
    if predicate.operator != "in":
        return predicate.column, predicate.operator, values[0]
    if type_name == "float":  # `is_in` distinguishes 0.0 from -0.0, but the statistics do not
        values += [pc.negate(value) for value in values if value.as_py() == 0]
    return predicate.column, "in", pa.array(values, file_type)


def _cast_exactly(value: pa.Scalar, file_type: pa.DataType) -> pa.Scalar:
    """Cast `value`. Raises one of `CAST_ERRORS` if that changes its kind or rounds it, or if it is NaN."""
    result = value.cast(file_type)
    is_same_kind = get_type_name(value.type) == get_type_name(file_type)
    if not is_same_kind or not pc.equal(result.cast(value.type), value).as_py():
        raise pa.ArrowInvalid(f"{value} is not a value of type {file_type}")
    return result
