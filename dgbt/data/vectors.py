"""Decodes fixed-length vectors from list columns, and from fingerprints that text or binary columns encode."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgbt.data.arrow_buffers import get_null_mask, get_string_buffers, view_as_numpy
from dgbt.data.arrow_types import STRING_TYPES, get_type_name, materialize_views, unwrap_array
from dgbt.data.casting import InvalidValueError, cast_to_storage, require_all_missing
from dgbt.data.schema import ColumnArray, Input
from dgbt.utils.arrays import Array

_ENTRIES_PER_BYTE = {"bits": 1, "hex": 4, "packed": 8, "bytes": 1}  # by encoding
_HEX_VALUE_BY_BYTE = np.full(256, 255, np.uint8)  # 255 marks a byte that is not a hexadecimal digit
_HEX_VALUE_BY_BYTE[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


def get_vector_lengths(array: pa.Array, encoding: str | None) -> Array:
    """Return each row's number of entries. `array` holds lists, or strings in this `encoding`, and no nulls."""
    if get_type_name(array.type) == "list":
        return view_as_numpy(pc.list_value_length(array))
    assert encoding is not None
    n_bytes = view_as_numpy(pc.binary_length(array.cast(pa.large_binary())))
    return n_bytes * _ENTRIES_PER_BYTE[encoding]


def decode_vectors(array: pa.Array, column: Input) -> ColumnArray:
    """Decode `array` to a matrix of shape (n_rows, column.length). Every entry of a null vector is missing.

    Raises InvalidValueError if a value is not a vector, has a different length or holds an invalid entry.
    """
    array = unwrap_array(array)
    type_name = get_type_name(array.type)
    length = column.length or 0
    shape = (len(array), length)
    if type_name != "list" and not (type_name in STRING_TYPES and column.encoding):
        require_all_missing(array, column)
        return ColumnArray(np.zeros(shape, column.storage), np.ones(shape, bool))

    is_null = get_null_mask(array)
    vectors = materialize_views(array)
    if is_null is not None:
        vectors = vectors.drop_null()
    _check_vector_lengths(vectors, column)
    if type_name == "list":
        entries, missing_entries, _ = cast_to_storage(vectors.flatten(), column)
    else:
        entries, missing_entries = _decode_strings(vectors, column.encoding), None

    if is_null is None:
        return ColumnArray(entries.reshape(shape), None if missing_entries is None else missing_entries.reshape(shape))
    values = np.zeros(shape, column.storage)
    values[~is_null] = entries.reshape(-1, length)
    missing = np.ones(shape, bool)
    missing[~is_null] = False if missing_entries is None else missing_entries.reshape(-1, length)
    return ColumnArray(values, missing)


def _check_vector_lengths(vectors: pa.Array, column: Input) -> None:
    lengths = get_vector_lengths(vectors, column.encoding)
    invalid_rows = np.flatnonzero(lengths != column.length)
    if invalid_rows.size:
        row = int(invalid_rows[0])
        raise InvalidValueError(vectors, row, f"which has {lengths[row]:,} entries instead of {column.length:,}")


def _decode_strings(strings: pa.Array, encoding: str | None) -> Array:
    """Return the uint8 entries of equally long strings, in row order. A byte or digit starts with its highest bit."""
    if len(strings) == 0:
        return np.empty(0, np.uint8)
    offsets, buffer = get_string_buffers(strings.cast(pa.large_binary()))
    data = buffer[offsets[0] : offsets[-1]]
    match encoding:
        case "bytes":
            return data
        case "packed":
            return np.unpackbits(data)
        case "hex":
            digits: Array = _HEX_VALUE_BY_BYTE[data]
            _check_digits(strings, data, digits, base=16, expected="a hexadecimal digit")
            return np.unpackbits(digits[:, None] * np.uint8(16), axis=1, count=4)
        case _:
            digits = data - np.uint8(ord("0"))  # a byte below "0" wraps around to a large value
            _check_digits(strings, data, digits, base=2, expected="0 or 1")
            return digits


def _check_digits(strings: pa.Array, data: Array, digits: Array, base: int, expected: str) -> None:
    """Raise InvalidValueError unless all `digits`, which are the values of the bytes in `data`, are below `base`."""
    if digits.max() >= base:
        byte_index = int((digits >= base).argmax())
        row = byte_index * len(strings) // len(data)
        raise InvalidValueError(strings, row, f"in which {chr(data[byte_index])!r} is not {expected}")
