"""Conversion of in-memory data frames (pandas, Arrow, or any object with an Arrow stream) to flat Arrow tables."""

import sys
from collections.abc import Collection, Sequence
from datetime import datetime
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dgbt.errors import DataError
from dgbt.io.schema_unification import FileSchema, cast_column, flatten_structs, unify_schemas

if TYPE_CHECKING:
    import pandas as pd

FRAME_SOURCE_NAME = "the frame"  # how error messages refer to an in-memory frame

# Classes within one group can be mixed in an object column. A class belongs to the first group that matches it.
_COMPATIBLE_CLASS_GROUPS = ((bool, np.bool_), (Real, Decimal), (list, tuple, np.ndarray), datetime, str)


def is_instance_by_name(value: object, module_name: str, class_name: str) -> bool:
    """Return whether `value` is an instance of the named class, without importing its module."""
    return module_name in sys.modules and isinstance(value, getattr(sys.modules[module_name], class_name, ()))


def convert_to_table(frame: Any, columns: Sequence[str] | None = None) -> pa.Table:
    """Convert `columns` of `frame`, or all of them, to the flat, normalized types that `Partition.read` yields.

    Raises DataError if a requested column is missing or cannot be converted.
    """
    table, file_schema = convert_to_flat_table(frame, columns or (), required_only=columns is not None)
    unified_schema = unify_schemas([(file_schema, FRAME_SOURCE_NAME)], columns or ())
    schema = unified_schema.select_columns(
        unified_schema.schema.names if columns is None else columns, FRAME_SOURCE_NAME
    )
    arrays = []
    for name, arrow_type in zip(schema.names, schema.types, strict=True):
        array = table[name]
        if array.type != arrow_type:
            array = cast_column(array.combine_chunks(), name, arrow_type, FRAME_SOURCE_NAME)
        arrays.append(array)
    return pa.Table.from_arrays(arrays, schema.names) if arrays else table.select([])


def convert_to_flat_table(
    frame: Any, required_columns: Collection[str], required_only: bool = False
) -> tuple[pa.Table, FileSchema]:
    """Convert `frame` to an Arrow table without structs, sharing its memory where possible.

    Parameters
    ----------
    frame
        A pandas DataFrame, or an object with an Arrow stream.
    required_columns
        The levels of a pandas index become columns only if they are named here.
    required_only
        Whether to skip the other columns of a pandas DataFrame.

    Returns
    -------
    tuple
        The table and its schema. A column that cannot be converted is null, and the schema records the reason.
    """
    conversion_errors: dict[str, str] = {}
    if is_instance_by_name(frame, "pandas", "DataFrame"):
        table, conversion_errors = _convert_pandas_frame(frame, set(required_columns), required_only)
    elif hasattr(frame, "__arrow_c_stream__"):
        table = frame if isinstance(frame, pa.Table) else pa.table(frame)
    else:
        raise DataError(f"Expected a pandas DataFrame or Arrow data, but got {type(frame).__name__}.")
    schema = FileSchema.from_arrow(table.schema)
    table = flatten_structs(table)
    null_columns = frozenset(
        name
        for name, array in zip(table.column_names, table.columns, strict=True)
        if array.null_count == len(table) and name not in conversion_errors
    )
    return table, schema._replace(null_columns=null_columns, unreadable_columns=tuple(conversion_errors.items()))


def make_columnless_table(n_rows: int) -> pa.Table:
    """Return a table with `n_rows` rows and no columns."""
    return pa.Table.from_arrays([pa.nulls(n_rows)], [""]).select([])


def _convert_pandas_frame(
    frame: pd.DataFrame, required_columns: set[str], required_only: bool
) -> tuple[pa.Table, dict[str, str]]:
    """Return the table, and the reason for each column that could not be converted."""
    names = list(map(str, frame.columns))
    missing_names = required_columns.difference(names)  # these can still be struct fields or index levels
    selected_columns = [
        (name, series)
        for name, (_, series) in zip(names, frame.items(), strict=True)
        if not required_only
        or name in required_columns
        or any(missing_name.startswith(f"{name}.") for missing_name in missing_names)
    ]
    selected_columns += [
        (name, frame.index.get_level_values(name)) for name in frame.index.names if name in missing_names
    ]
    if not selected_columns:
        return make_columnless_table(len(frame)), {}
    arrays = []
    conversion_errors = {}
    for name, series in selected_columns:
        try:
            arrays.append(_convert_series(series))
        except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
            conversion_errors[name] = _describe_conversion_error(series, error)
            arrays.append(pa.nulls(len(frame), pa.string()))
    return pa.Table.from_arrays(arrays, [name for name, _ in selected_columns]), conversion_errors


def _convert_series(series: pd.Series) -> pa.Array | pa.ChunkedArray:
    import pandas as pd

    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf":
        # dgbt treats NaN as missing, so the pass that `from_pandas` makes to replace NaN with null is unnecessary.
        return pa.array(series.values.astype(series.dtype.newbyteorder("="), copy=False))
    array = pa.array(series, from_pandas=True)
    # Arrow infers the type from the first object, and would then read True as 1.0 or truncate a datetime to a date.
    if series.dtype == object and array.type != pa.string() and len(_get_class_examples(series)) > 1:
        raise TypeError("the column mixes incompatible classes")
    return array


def _get_class_examples(series: pd.Series) -> list[object]:
    """Return one value from each group of compatible classes that occurs in an object column."""
    examples_by_class = {type(value): value for value in series.dropna()}
    examples_by_group = {}
    for value_class, value in examples_by_class.items():
        matching_groups = (group for group in _COMPATIBLE_CLASS_GROUPS if issubclass(value_class, group))
        examples_by_group[next(matching_groups, value_class)] = value
    return list(examples_by_group.values())


def _describe_conversion_error(series: pd.Series, error: Exception) -> str:
    examples = _get_class_examples(series) if series.dtype == object else []
    if len(examples) < 2:
        return f"Arrow has no type for its {series.dtype} values ({error})"
    return "it mixes " + " and ".join(f"{type(value).__name__} ({value!r:.40})" for value in examples)
