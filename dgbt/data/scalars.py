"""Converts between the numbers of an input's storage type and *scalars*, the Python values that users see."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from dgbt.data.arrow_types import make_scalar_input
from dgbt.data.casting import EXACT_DECIMAL_CONTEXT, NANOSECOND_RANGE, InvalidValueError, cast_to_storage
from dgbt.data.schema import Input
from dgbt.data.sort_keys import from_sort_keys
from dgbt.utils.arrays import Array

_EPOCH = datetime(1970, 1, 1)
_MICROSECONDS_PER_DAY = 86_400 * 10**6
_BOOLEAN_BY_TEXT = {"true": True, "1": True, "false": False, "0": False}
_PARSER_BY_TYPE_NAME: dict[str, Callable[[str], Any]] = {
    "boolean": lambda text: _BOOLEAN_BY_TEXT[text.lower()],
    "integer": Decimal,
    "float": Decimal,
    "decimal": Decimal,
    "date": datetime.fromisoformat,
    "timestamp": datetime.fromisoformat,
    "time": time.fromisoformat,
}
# The common types, for which `pa.infer_type` and its import of pandas are avoided.
_ARROW_TYPE_BY_PYTHON_TYPE = {bool: pa.bool_(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}


def to_scalars(column: Input, values: Array) -> list[Any]:
    """Convert `values` of the storage type of `column`, which must not hold strings, to scalars.

    A scalar is a bool, int, float, Decimal, date, time, datetime or timedelta. A datetime is naive and in UTC. A value
    outside the range of its Python type is clipped to that range.
    """
    numbers: list[Any] = values.tolist()
    match column.type:
        case "integer" | "float":
            return numbers
        case "boolean":
            return [bool(number) for number in numbers]
        case "decimal":
            return [Decimal(repr(number)).scaleb(-column.scale, EXACT_DECIMAL_CONTEXT) for number in numbers]
        case "date":
            return [_to_date(number) for number in numbers]
        case "time":
            return [_to_time(number) for number in numbers]
        case _:
            return [_to_datetime_or_timedelta(number, column.type == "duration") for number in numbers]


def from_scalars(column: Input, scalars: Sequence[Any]) -> Array:
    """Convert `scalars` to an array of the storage type of `column`. This is the inverse of `to_scalars`."""
    if column.type in ("boolean", "integer", "float"):
        return np.array(scalars, column.storage)
    # No single Arrow type holds both nanoseconds and the year 9999, so each scalar is converted separately.
    values = [cast_to_storage(_to_arrow_array(scalar), column).values[0] for scalar in scalars]
    return np.array(values, column.storage)


def decode_threshold(column: Input, sort_key: int) -> Any:
    """Convert the `sort_key` of a threshold on `column` to a scalar, as `to_scalars` does."""
    return to_scalars(column, from_sort_keys(np.array([sort_key], np.int64), column.storage))[0]


def decode_microseconds(stored_value: int) -> int:
    """Convert a stored timestamp or duration (see `NANOSECOND_RANGE`) to microseconds, rounded down."""
    nanoseconds = min(max(stored_value, -NANOSECOND_RANGE), NANOSECOND_RANGE)
    microseconds_beyond_range = stored_value - nanoseconds
    return nanoseconds // 1000 + microseconds_beyond_range


def make_nominal_input(name: str, levels: tuple[Any, ...]) -> Input:
    """Return a nominal input whose type follows from its `levels`, such as classes, which must be sorted scalars."""
    max_level = levels[-1]
    if isinstance(max_level, int) and not isinstance(max_level, bool):
        return Input(name, "integer", "uint64" if max_level >= 2**63 else "int64", levels)
    arrow_type = _ARROW_TYPE_BY_PYTHON_TYPE.get(type(max_level)) or pa.infer_type(levels)
    column = make_scalar_input(name, arrow_type)
    assert column is not None
    return replace(column, levels=levels)


def parse_scalar(value: Any, column: Input) -> Any:
    """Convert an option's `value`, which may be text, to a scalar of `column`. Return None if none equals it."""
    if column.type == "text":
        return str(value)
    if column.type == "binary":
        return value if isinstance(value, bytes) else str(value).encode()
    try:
        if isinstance(value, str):
            value = _PARSER_BY_TYPE_NAME[column.type](value)
        if isinstance(value, int | float) and not isinstance(value, bool):
            value = Decimal(str(value))  # so that 0.7 denotes the float32 nearest to 0.7
        values, missing, inexact = cast_to_storage(_to_arrow_array(value), column)
    except InvalidValueError, KeyError, ArithmeticError, TypeError, ValueError:
        return None
    if any(mask is not None and mask[0] for mask in (missing, inexact)):
        return None
    return to_scalars(column, values)[0]


def _to_date(days: int) -> date:
    ordinal = _EPOCH.toordinal() + days
    return date.fromordinal(min(max(ordinal, date.min.toordinal()), date.max.toordinal()))


def _to_time(microseconds: int) -> time:
    if microseconds >= _MICROSECONDS_PER_DAY:
        return time.max
    return (_EPOCH + timedelta(microseconds=microseconds)).time()


def _to_datetime_or_timedelta(stored_value: int, is_duration: bool) -> Any:
    has_nanoseconds = abs(stored_value) < NANOSECOND_RANGE and stored_value % 1000 != 0
    if has_nanoseconds:
        import pandas as pd  # the standard library's types cannot hold nanoseconds

        return pd.Timedelta(stored_value) if is_duration else pd.Timestamp(stored_value)
    duration = timedelta(microseconds=decode_microseconds(stored_value))
    if is_duration:
        return duration
    return _EPOCH + min(max(duration, datetime.min - _EPOCH), datetime.max - _EPOCH)


def _to_arrow_array(scalar: Any) -> pa.Array:
    """Return an array of one element. Arrow's type inference would drop the nanoseconds of pandas scalars."""
    if getattr(scalar, "nanosecond", 0):
        return pa.array([scalar], pa.timestamp("ns", UTC))
    if getattr(scalar, "nanoseconds", 0):
        return pa.array([scalar], pa.duration("ns"))
    return pa.array([scalar])
