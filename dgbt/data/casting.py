"""Casts Arrow values to an input's storage type.

A value that the storage type cannot represent is rounded up, or clipped to the type's range. In both cases
`x <= threshold` has the same result as for the original value.
"""

from decimal import Context
from math import ceil
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dgbt.data.arrow_buffers import get_missing_mask, get_null_mask, unpack_booleans, view_as_numpy
from dgbt.data.arrow_types import NUMERIC_TYPES, get_type_name, unwrap_array
from dgbt.data.schema import Input
from dgbt.utils.arrays import Array

# A stored timestamp or duration counts nanoseconds up to this magnitude (the years 1688 to 2251), and microseconds
# beyond it. One int64 can then both separate adjacent nanoseconds and reach the year 9999.
NANOSECOND_RANGE = 8_900_000_000_000_000_000
# Decimal arithmetic in this context never rounds an Arrow decimal.
EXACT_DECIMAL_CONTEXT = Context(prec=200)

_NANOSECONDS_BY_UNIT = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "day": 86_400 * 10**9}
_MILLISECONDS_PER_DAY = 86_400_000
_INT64_LIMITS = np.iinfo(np.int64)
_DATETIME_TYPES = ("date", "timestamp")
# The types that can be cast to an input of each type. Any other input accepts only the same type.
_COMPATIBLE_TYPES = dict.fromkeys(NUMERIC_TYPES, NUMERIC_TYPES) | dict.fromkeys(_DATETIME_TYPES, _DATETIME_TYPES)

type _Conversion = tuple[Array, Array | None]  # the `values` and `inexact` of a `CastResult`


class InvalidValueError(Exception):
    """The value at index `row` of `array` is invalid. `decoding.add_column_context` converts this to a `DataError`.

    `reason` completes the sentence "Column ... holds <value>, ".
    """

    def __init__(self, array: pa.Array, row: int, reason: str) -> None:
        super().__init__(array, row, reason)
        self.value = array[row]
        self.reason = reason


class CastResult(NamedTuple):
    """Values in an input's storage type. A mask may be None if it would select no row.

    Attributes
    ----------
    values
        The cast values, which are arbitrary where `missing` is true.
    missing
        The mask of the missing values. With float storage, it omits NaNs.
    inexact
        The mask of the values that were rounded up or clipped.
    """

    values: Array
    missing: Array | None
    inexact: Array | None = None


def cast_to_storage(array: pa.Array, column: Input) -> CastResult:
    """Cast `array` to the storage type of the input `column`, which must not hold strings.

    Raises InvalidValueError if `array` holds a value of an incompatible type, or if `column` is boolean and `array`
    holds a number other than 0 and 1.
    """
    array = unwrap_array(array)
    type_name = get_type_name(array.type)
    storage = np.dtype(column.storage)
    if type_name == "null" or type_name not in _COMPATIBLE_TYPES.get(column.type, (column.type,)):
        if column.type != "null":  # an input that had no values in training treats every value as missing
            require_all_missing(array, column)
        return CastResult(np.zeros(len(array), storage), np.ones(len(array), bool))

    missing = get_null_mask(array)
    with np.errstate(all="ignore"):  # overflows are detected explicitly, and null slots are arbitrary
        if type_name == "decimal":
            values, inexact = _cast_decimals(array, column)
        elif type_name not in NUMERIC_TYPES:
            values, inexact = _cast_temporal_values(array, column.type)
        else:
            numbers = unpack_booleans(array) if type_name == "boolean" else view_as_numpy(array)
            if type_name == "float" and storage.kind != "f":  # an integer cannot hold NaN
                missing = get_missing_mask(array)
                numbers = np.where(missing, 0, numbers)
            values, inexact = _cast_numbers(numbers, storage, column.scale)

    if column.type == "boolean" and type_name != "boolean":
        is_invalid = _combine_masks(values > 1, inexact) & ~get_missing_mask(array)
        if is_invalid.any():
            raise InvalidValueError(array, int(is_invalid.argmax()), "but boolean values are expected")
    return CastResult(values, missing, inexact)


def require_all_missing(array: pa.Array, column: Input) -> None:
    """Raise InvalidValueError unless every value in `array`, whose type does not suit `column`, is missing.

    Writers give an all-null column an arbitrary type, so the type alone is no error.
    """
    is_missing = get_missing_mask(array)
    if not is_missing.all():
        expected_type = column.type if column.length is None else "vector"
        raise InvalidValueError(array, int(is_missing.argmin()), f"but {expected_type} values are expected")


def _combine_masks(mask: Array, optional_mask: Array | None) -> Array:
    return mask if optional_mask is None else mask | optional_mask


def _cast_numbers(numbers: Array, storage: np.dtype[np.generic], scale: int = 0) -> _Conversion:
    """Cast integers or floats to `storage`. An integer storage type counts units of `10**-scale`."""
    if storage.kind == "f":
        return _cast_numbers_to_floats(numbers, storage)
    if numbers.dtype.kind == "f":
        return _cast_floats_to_integers(numbers, storage, scale)
    return _multiply_integers(numbers, storage, 10**scale)


def _cast_numbers_to_floats(numbers: Array, storage: np.dtype[np.generic]) -> _Conversion:
    values = numbers.astype(storage, copy=False)
    if numbers.itemsize < storage.itemsize or numbers.dtype == storage:
        return values, None
    if numbers.dtype.kind == "f":
        round_trip, overflowed = values, None
    else:  # NumPy would compare a large integer and a float as two floats, so compare two integers
        round_trip, overflowed = _cast_floats_to_integers(values, numbers.dtype, scale=0)
    rounded_up = np.where(round_trip < numbers, np.nextafter(values, storage.type(np.inf)), values)
    return rounded_up, _combine_masks(round_trip != numbers, overflowed)


def _cast_floats_to_integers(floats: Array, storage: np.dtype[np.generic], scale: int) -> _Conversion:
    # A float that is the nearest one to a decimal denotes that decimal: 0.1 does not round up to 0.11.
    integers = np.rint(floats.astype(np.float64) * 10.0**scale)
    round_trip = (integers / 10.0**scale).astype(floats.dtype)
    integers += round_trip < floats

    limits = np.iinfo(storage.name)
    is_above = integers >= float(limits.max + 1)  # unlike limits.max, this power of two is an exact float
    is_below = integers < limits.min
    values = np.where(is_above | is_below, 0, integers).astype(storage)
    values[is_above] = limits.max
    values[is_below] = limits.min
    return values, (round_trip != floats) | is_above | is_below


def _multiply_integers(integers: Array, storage: np.dtype[np.generic], factor: int) -> _Conversion:
    """Multiply `integers` by `factor`, and clip the products to the range of `storage`."""
    if factor == 1 and np.can_cast(integers.dtype, storage):
        return integers.astype(storage, copy=False), None
    limits = np.iinfo(storage.name)
    is_above = integers > limits.max // factor
    is_below = integers < -(-limits.min // factor)  # ceiling division
    values = integers.astype(storage) * min(factor, limits.max)
    values[is_above] = limits.max
    values[is_below] = limits.min
    return values, is_above | is_below


def _cast_temporal_values(array: pa.Array, type_name: str) -> _Conversion:
    """Cast to int64: days for a date, microseconds for a time, and otherwise as `NANOSECOND_RANGE` describes."""
    ticks = view_as_numpy(array).astype(np.int64, copy=False)
    if array.type == pa.date64():
        ticks = ticks // _MILLISECONDS_PER_DAY
    unit = getattr(array.type, "unit", "day")
    if type_name in ("date", "time"):
        return _convert_unit(ticks, unit, "day" if type_name == "date" else "us")

    nanoseconds_per_tick = _NANOSECONDS_BY_UNIT[unit]
    max_ticks = NANOSECOND_RANGE // nanoseconds_per_tick
    is_outside_range = (ticks > max_ticks) | (ticks < -max_ticks)
    nanoseconds = ticks * nanoseconds_per_tick  # valid only within the range
    if not is_outside_range.any():
        return nanoseconds, None

    # The shift makes the microsecond counts continue from where the nanosecond counts end.
    shift = NANOSECOND_RANGE - NANOSECOND_RANGE // 1000
    microseconds, inexact = _convert_unit(ticks, unit, "us")
    clipped = np.clip(microseconds, _INT64_LIMITS.min + shift, _INT64_LIMITS.max - shift)
    values = np.where(is_outside_range, clipped + np.sign(clipped) * shift, nanoseconds)
    return values, is_outside_range & _combine_masks(clipped != microseconds, inexact)


def _convert_unit(ticks: Array, source_unit: str, target_unit: str) -> _Conversion:
    source_nanoseconds = _NANOSECONDS_BY_UNIT[source_unit]
    target_nanoseconds = _NANOSECONDS_BY_UNIT[target_unit]
    if source_nanoseconds >= target_nanoseconds:
        return _multiply_integers(ticks, np.dtype(np.int64), source_nanoseconds // target_nanoseconds)
    quotient, remainder = np.divmod(ticks, target_nanoseconds // source_nanoseconds)
    inexact = remainder > 0
    return quotient + inexact, inexact


def _cast_decimals(array: pa.Array, column: Input) -> _Conversion:
    storage = np.dtype(column.storage)
    if storage.kind == "f":  # parsing the text gives the nearest float at any scale, unlike Arrow's direct cast
        return view_as_numpy(array.cast(pa.string()).cast(pa.from_numpy_dtype(storage))), None
    try:
        rescaled = array.cast(pa.decimal128(38, column.scale))
    except pa.ArrowInvalid:  # a value has more decimal places than `column.scale`, or over 38 digits
        return _cast_decimals_in_python(array, column)

    # Each value is a 128-bit two's complement integer. It fits 64 bits if its high word only extends the sign.
    words = view_as_numpy(rescaled, "2i8")
    low_words, high_words = words[:, 0], words[:, 1]
    if storage == np.uint64:
        fits_word = high_words == 0
        values, clipped = low_words.view(storage), None
    else:
        fits_word = high_words == low_words >> 63
        values, clipped = _multiply_integers(low_words, storage, 1)
    limits = np.iinfo(storage.name)
    nearest_limits = np.where(high_words < 0, storage.type(limits.min), storage.type(limits.max))
    return np.where(fits_word, values, nearest_limits), _combine_masks(~fits_word, clipped)


def _cast_decimals_in_python(array: pa.Array, column: Input) -> _Conversion:
    limits = np.iinfo(column.storage)
    scaled = [0 if value is None else value.scaleb(column.scale, EXACT_DECIMAL_CONTEXT) for value in array.to_pylist()]
    integers = [min(max(ceil(value), limits.min), limits.max) for value in scaled]
    inexact = [integer != value for integer, value in zip(integers, scaled, strict=True)]
    return np.array(integers, column.storage), np.array(inexact, bool)
