"""Converts between Arrow arrays and NumPy arrays through their buffers.

`Array.to_numpy` and `pa.array` import pandas, which training from Parquet must not load.
"""

from functools import cache

import numpy as np
import pyarrow as pa

from dgbt.data.arrow_types import unwrap_array
from dgbt.utils.arrays import Array

_VALIDITY_BUFFER = 0
_DATA_BUFFER = 1


def view_as_numpy(array: pa.Array, dtype: str | None = None) -> Array:
    """Return a view of a fixed-width array's data, by default in the equivalent dtype. Null slots are arbitrary."""
    data = array.buffers()[_DATA_BUFFER] or b""
    return np.frombuffer(data, dtype or _get_numpy_dtype(array.type), array.offset + len(array))[array.offset :]


def get_string_buffers(strings: pa.LargeBinaryArray) -> tuple[Array, Array]:
    """Return the `len(strings) + 1` int64 offsets of `strings`, and the bytes that they index."""
    if len(strings) == 0:
        return np.zeros(1, np.int64), np.empty(0, np.uint8)
    _, offset_buffer, data_buffer = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, strings.offset + len(strings) + 1)[strings.offset :]
    return offsets, np.frombuffer(data_buffer or b"", np.uint8)


def make_binary_array(strings: list[bytes]) -> pa.LargeBinaryArray:
    """Return `strings` as an Arrow array."""
    offsets = np.cumsum([0, *map(len, strings)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(strings))]
    return pa.Array.from_buffers(pa.large_binary(), len(strings), buffers)


def unpack_booleans(array: pa.BooleanArray) -> Array:
    """Return the values of a boolean array as uint8 zeros and ones. Null slots are arbitrary."""
    return _unpack_bitmap(array, _DATA_BUFFER)


def get_null_mask(array: pa.Array) -> Array | None:
    """Return the mask of the nulls in an array that has no encoding, or None if it has no nulls."""
    if array.null_count == 0:
        return None
    if array.null_count == len(array):  # an array of the null type has no validity bitmap
        return np.ones(len(array), bool)
    is_null: Array = _unpack_bitmap(array, _VALIDITY_BUFFER) == 0
    return is_null


def get_missing_mask(array: pa.Array) -> Array:
    """Return the mask of the nulls and NaNs in an array of any encoding."""
    # If a dictionary has no missing entry, the nulls of its indices suffice.
    if not isinstance(array, pa.DictionaryArray) or get_missing_mask(array.dictionary).any():
        array = unwrap_array(array)
    return unpack_booleans(array.is_null(nan_is_null=True)).view(bool)


def filter_rows(batch: pa.RecordBatch, mask: Array) -> pa.RecordBatch:
    """Return the rows of `batch` in which the boolean `mask` is true."""
    if mask.all():
        return batch
    bitmap = pa.py_buffer(np.packbits(mask, bitorder="little"))
    return batch.filter(pa.Array.from_buffers(pa.bool_(), len(mask), [None, bitmap]))


@cache
def _get_numpy_dtype(arrow_type: pa.DataType) -> str:
    if pa.types.is_floating(arrow_type):
        return f"f{arrow_type.byte_width}"
    if pa.types.is_unsigned_integer(arrow_type):
        return f"u{arrow_type.byte_width}"
    return f"i{arrow_type.byte_width}"


def _unpack_bitmap(array: pa.Array, buffer_index: int) -> Array:
    byte_offset, bit_offset = divmod(array.offset, 8)
    bitmap = np.frombuffer(array.buffers()[buffer_index] or b"", np.uint8)[byte_offset:]
    return np.unpackbits(bitmap, count=bit_offset + len(array), bitorder="little")[bit_offset:]
