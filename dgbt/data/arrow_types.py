"""Classifies Arrow types by the values that they hold, regardless of width, unit and encoding."""

from collections.abc import Callable
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from dgbt.data.schema import Input, Storage

# Groups of the type names that `get_type_name` returns.
NON_BOOLEAN_NUMERIC_TYPES = ("integer", "float", "decimal")
NUMERIC_TYPES = ("boolean", *NON_BOOLEAN_NUMERIC_TYPES)
STRING_TYPES = ("text", "binary")

_MAX_INT64_DIGITS = 18

_PREDICATES_BY_TYPE_NAME: dict[str, tuple[Callable[[pa.DataType], bool], ...]] = {
    "null": (pa.types.is_null,),
    "boolean": (pa.types.is_boolean,),
    "integer": (pa.types.is_integer,),
    "float": (pa.types.is_floating,),
    "decimal": (pa.types.is_decimal,),
    "date": (pa.types.is_date,),
    "time": (pa.types.is_time,),
    "timestamp": (pa.types.is_timestamp,),
    "duration": (pa.types.is_duration,),
    "text": (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view),
    "binary": (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view, pa.types.is_fixed_size_binary),
    "list": (
        pa.types.is_list,
        pa.types.is_large_list,
        pa.types.is_fixed_size_list,
        pa.types.is_list_view,
        pa.types.is_large_list_view,
    ),
}


def get_value_type(arrow_type: pa.DataType) -> pa.DataType:
    """Return the type of the values under any dictionary encoding, run-end encoding or extension type."""
    if isinstance(arrow_type, pa.Bool8Type):
        return pa.bool_()
    if isinstance(arrow_type, pa.BaseExtensionType):
        return get_value_type(arrow_type.storage_type)
    if isinstance(arrow_type, pa.DictionaryType | pa.RunEndEncodedType):
        return get_value_type(arrow_type.value_type)
    return arrow_type


def get_type_name(arrow_type: pa.DataType) -> str:
    """Return the `Input.type` of the values of `arrow_type`, or "list" or "other" if they are not scalars."""
    return _classify_value_type(get_value_type(arrow_type))


@cache
def _classify_value_type(value_type: pa.DataType) -> str:
    for type_name, predicates in _PREDICATES_BY_TYPE_NAME.items():
        if any(predicate(value_type) for predicate in predicates):
            return type_name
    return "other"


def unwrap_array(array: pa.Array) -> pa.Array:
    """Return the values of `array` as an array of the type that `get_value_type` returns."""
    if isinstance(array, pa.ExtensionArray):
        return unwrap_array(array.storage).cast(get_value_type(array.type))
    if isinstance(array, pa.DictionaryArray):
        return materialize_views(unwrap_array(array.dictionary)).take(array.indices)
    if isinstance(array, pa.RunEndEncodedArray):
        return unwrap_array(pc.run_end_decode(array))
    return array


def materialize_views(array: pa.Array) -> pa.Array:
    """Cast string and binary views, which many Arrow functions reject, to contiguous types. Return others unchanged."""
    if isinstance(array, pa.StringViewArray):
        return array.cast(pa.large_string())
    if isinstance(array, pa.BinaryViewArray):
        return array.cast(pa.large_binary())
    return array


def make_scalar_input(name: str, arrow_type: pa.DataType) -> Input | None:
    """Return an input that can hold the values of `arrow_type`, or None if they are not supported scalars.

    The input is ordered unless the values are strings, in which case it is nominal and has no levels yet.
    """
    value_type = get_value_type(arrow_type)
    type_name = get_type_name(value_type)
    if type_name in ("list", "other"):
        return None
    if type_name == "decimal" and value_type.precision <= _MAX_INT64_DIGITS and value_type.scale >= 0:
        return Input(name, type_name, "int64", scale=value_type.scale)
    levels = () if type_name in STRING_TYPES else None
    return Input(name, type_name, _choose_storage(type_name, value_type), levels=levels)


def _choose_storage(type_name: str, value_type: pa.DataType) -> Storage:
    match type_name:
        case "float" if value_type.bit_width < 64:
            return "float32"
        case "float" | "decimal" | "null":
            return "float64"
        case "boolean":
            return "uint8"
        case _:
            return "uint64" if value_type == pa.uint64() else "int64"
