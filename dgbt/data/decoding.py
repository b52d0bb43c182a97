"""Decodes Arrow columns to the NumPy arrays that kernels read. Training and prediction share this one code path.

In every function, `source_name` identifies the batch's file or frame in error messages.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgbt.data.arrow_buffers import get_null_mask, make_binary_array, view_as_numpy
from dgbt.data.arrow_types import STRING_TYPES, get_type_name, unwrap_array
from dgbt.data.casting import InvalidValueError, cast_to_storage, require_all_missing
from dgbt.data.scalars import from_scalars
from dgbt.data.schema import ColumnArray, Input
from dgbt.data.vectors import decode_vectors
from dgbt.errors import DataError, suggest_name
from dgbt.utils.arrays import Array

type Batch = pa.RecordBatch | pa.Table

# The Arrow array class that needs no conversion, by an input's type and storage.
_ZERO_COPY_CLASSES = {
    ("float", "float32"): pa.FloatArray,
    ("float", "float64"): pa.DoubleArray,
    ("integer", "int64"): pa.Int64Array,
}
_NO_LEVEL = -1  # the level index of a missing, pooled or unseen value
_MAX_FORMATTED_LENGTH = 60
_MIN_ROWS_FOR_ARROW_LOOKUP = 200


def decode_batch(batch: Batch, inputs: Sequence[Input], source_name: str = "the data") -> list[ColumnArray]:
    """Decode the column of `batch` that each of `inputs` names.

    Raises DataError if a column is absent or duplicated, or holds a value that its input cannot represent.
    """
    return [decode_array(get_column(batch, column.name, source_name), column, source_name) for column in inputs]


def get_column(batch: Batch, name: str, source_name: str) -> pa.Array:
    """Return the column `name` as one contiguous array. Raises DataError if it is absent or duplicated."""
    try:
        array = batch.column(name)
    except KeyError:
        if name in batch.schema.names:
            raise DataError(f"There is more than one column {name!r} in {source_name}.") from None
        suggestion = suggest_name(name, batch.schema.names)
        raise DataError(f"There is no column {name!r} in {source_name}.{suggestion}") from None
    if isinstance(array, pa.ChunkedArray):
        return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array


def decode_array(array: pa.Array, column: Input, source_name: str) -> ColumnArray:
    """Decode `array` to the read-only representation of the input `column`, without a copy where possible.

    Raises DataError if `array` holds a value that `column` cannot represent.
    """
    is_ordered_scalar = column.levels is None and column.length is None
    if is_ordered_scalar and type(array) is _ZERO_COPY_CLASSES.get((column.type, column.storage)):
        values, missing = view_as_numpy(array, column.storage), get_null_mask(array)
    else:
        with add_column_context(column.name, source_name):
            if column.levels is not None:
                values, missing = _look_up_levels(array, column), None
            elif column.length:
                values, missing = decode_vectors(array, column)
            else:
                values, missing, _ = cast_to_storage(array, column)
    values.setflags(write=False)
    if missing is not None:
        missing.setflags(write=False)
    return ColumnArray(values, missing)


def find_missing_values(column: ColumnArray) -> Array | None:
    """Return the mask of the nulls and NaNs of a decoded ordered input, or None if there are none."""
    values, missing = column
    if values.dtype.kind == "f" and values.size and np.isnan(values.min()):  # `min` propagates NaN without a copy
        missing = np.isnan(values) if missing is None else missing | np.isnan(values)
    return missing if missing is not None and missing.any() else None


def read_finite_floats(
    batch: Batch, name: str, role: str, source_name: str, min_value: float = -np.inf, row_mask: Array | None = None
) -> Array:
    """Return the column `name` as float64, after checking that every value is a finite number.

    Parameters
    ----------
    batch, name, source_name
        As in `get_column`.
    role
        What the column holds, such as "a weight", for the error message.
    min_value
        The smallest valid value.
    row_mask
        The rows to check, or None for all rows.

    Raises
    ------
    DataError
        If a checked value is missing, infinite or less than `min_value`.
    """
    array = get_column(batch, name, source_name)
    values, missing = decode_array(array, Input(name, "float", "float64"), source_name)
    is_invalid = ~np.isfinite(values) | (values < min_value)
    if missing is not None:
        is_invalid |= missing
    if row_mask is not None:
        is_invalid &= row_mask
    if is_invalid.any():
        bound = "" if min_value == -np.inf else f", {min_value:g} or more"
        with add_column_context(name, source_name):
            raise InvalidValueError(array, int(is_invalid.argmax()), f"but {role} must be a finite number{bound}")
    return values


@contextmanager
def add_column_context(name: str, source_name: str) -> Iterator[None]:
    """Convert an `InvalidValueError` in the block to a `DataError` that names the column, the source and the value."""
    try:
        yield
    except InvalidValueError as error:
        value = _format_value(error.value)
        raise DataError(f"Column {name!r} in {source_name} holds {value}, {error.reason}.") from None


def _format_value(value: pa.Scalar) -> str:
    """Format `value` for an error message, truncated to `_MAX_FORMATTED_LENGTH` characters."""
    try:
        text = repr(value.as_py()) if get_type_name(value.type) in STRING_TYPES else str(value)
    except OverflowError, ValueError:  # a date outside Python's range, or text that is not UTF-8
        return f"a value of type {value.type}"
    return text if len(text) <= _MAX_FORMATTED_LENGTH else f"{text[: _MAX_FORMATTED_LENGTH - 3]}..."


def _look_up_levels(array: pa.Array, column: Input) -> Array:
    """Return each value's int32 index in `column.levels`, or `_NO_LEVEL`."""
    if column.type not in STRING_TYPES:
        return _look_up_numeric_levels(array, column)
    if isinstance(array, pa.DictionaryArray) and get_type_name(array.type) in STRING_TYPES:
        dictionary, dictionary_indices = array.dictionary, array.indices
        if 0 < len(dictionary) <= len(array):
            # The index in a null slot is arbitrary, so it is clipped and then overwritten.
            level_indices = _look_up_levels(dictionary, column).take(view_as_numpy(dictionary_indices), mode="clip")
            if (is_null := get_null_mask(dictionary_indices)) is not None:
                level_indices[is_null] = _NO_LEVEL
            return level_indices
    return _look_up_string_levels(unwrap_array(array), column)


def _look_up_string_levels(array: pa.Array, column: Input) -> Array:
    if get_type_name(array.type) not in STRING_TYPES:
        require_all_missing(array, column)
        return np.full(len(array), _NO_LEVEL, np.int32)

    cache = column.decoding_cache
    if "index_by_level" not in cache:
        levels = [level.encode() if isinstance(level, str) else level for level in column.levels or ()]
        cache["index_by_level"] = {level: index for index, level in enumerate(levels)}
    index_by_level = cache["index_by_level"]

    # `pc.index_in` hashes all levels on every call, so a dict is faster for a few rows.
    if len(array) <= _MIN_ROWS_FOR_ARROW_LOOKUP + len(index_by_level) // 4:
        strings = array.view(pa.binary()) if type(array) is pa.StringArray else array.cast(pa.large_binary())
        return np.array([index_by_level.get(string, _NO_LEVEL) for string in strings.to_pylist()], np.int32)

    if "level_array" not in cache:
        cache["level_array"] = make_binary_array(list(index_by_level))
    level_indices = pc.index_in(array.cast(pa.large_binary()), cache["level_array"])
    is_unmatched = get_null_mask(level_indices)
    if is_unmatched is None:
        return view_as_numpy(level_indices).copy()
    return np.where(is_unmatched, _NO_LEVEL, view_as_numpy(level_indices))


def _look_up_numeric_levels(array: pa.Array, column: Input) -> Array:
    values, missing, inexact = cast_to_storage(array, column)
    if not column.levels:
        return np.full(len(array), _NO_LEVEL, np.int32)

    cache = column.decoding_cache
    if "sorted_levels" not in cache:
        levels = from_scalars(column, column.levels)
        order = levels.argsort().astype(np.int32)
        cache["sorted_levels"] = levels[order], order
    sorted_levels, order = cache["sorted_levels"]

    candidates = sorted_levels[:-1].searchsorted(values)  # omitting the last level keeps the result in bounds
    level_indices: Array = np.where(sorted_levels[candidates] == values, order[candidates], _NO_LEVEL)
    for mask in (missing, inexact):  # a value that was rounded to a level is not that level
        if mask is not None:
            level_indices[mask] = _NO_LEVEL
    return level_indices
