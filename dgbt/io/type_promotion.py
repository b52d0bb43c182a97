"""Normalization and promotion of Arrow types, and casts that fail rather than change a value."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from dgbt.data.arrow_types import NON_BOOLEAN_NUMERIC_TYPES, STRING_TYPES, get_type_name, get_value_type, unwrap_array

CAST_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)

_DICTIONARY_OF_TEXT = pa.dictionary(pa.int32(), pa.string())
_DECIMAL_OF_ANY_INTEGER = pa.decimal128(20)
_TIME_UNITS = ["s", "ms", "us", "ns"]  # from coarse to fine


def normalize_type(arrow_type: pa.DataType) -> pa.DataType:
    """Return one representative for all types that differ from `arrow_type` only in their memory layout."""
    if pa.types.is_primitive(arrow_type):
        return arrow_type
    value_type = get_value_type(arrow_type)
    type_name = get_type_name(arrow_type)
    if type_name in STRING_TYPES:
        return pa.string() if type_name == "text" else pa.binary()
    if type_name == "list":
        element_type = normalize_type(get_value_type(value_type.value_type))
        return pa.list_(element_type, getattr(value_type, "list_size", -1))
    if type_name == "decimal" and value_type.bit_width < 128:
        value_type = pa.decimal128(value_type.precision, value_type.scale)
    if pa.types.is_dictionary(arrow_type) and type_name != "null":
        return pa.dictionary(pa.int32(), value_type)
    return value_type


def promote_types(normalized_types: Collection[pa.DataType]) -> pa.DataType | None:
    """Return the type to which all of `normalized_types` are cast, or None if they are incompatible.

    The result does not depend on their order. `pa.unify_schemas` only widens types of one kind here, because it
    promotes other combinations with loss (decimal and float32 to float32) or rejects them (different time zones).
    """
    distinct_types = {arrow_type for arrow_type in normalized_types if not pa.types.is_null(arrow_type)}
    if len(distinct_types) <= 1:
        return distinct_types.pop() if distinct_types else pa.null()
    if any(map(pa.types.is_dictionary, distinct_types)):
        value_type = promote_types([get_value_type(arrow_type) for arrow_type in distinct_types])
        is_categorical = value_type is not None and all(map(pa.types.is_dictionary, distinct_types))
        return pa.dictionary(pa.int32(), value_type) if is_categorical else value_type
    type_names = set(map(get_type_name, distinct_types))
    if type_names == {"list"}:
        element_type = promote_types([list_type.value_type for list_type in distinct_types])
        return None if element_type is None else pa.list_(element_type)
    if type_names == {"text", "binary"}:  # old writers store text without the UTF-8 annotation
        return pa.string()
    if "timestamp" in type_names and type_names <= {"timestamp", "date"}:
        return _promote_timestamps(list(filter(pa.types.is_timestamp, distinct_types)))
    if len(type_names) == 1 and type_names != {"other"}:
        schemas = [pa.schema({"": arrow_type}) for arrow_type in distinct_types]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    if type_names == {"integer", "decimal"}:
        return promote_types([*filter(pa.types.is_decimal, distinct_types), _DECIMAL_OF_ANY_INTEGER])
    return pa.float64() if type_names.issubset(NON_BOOLEAN_NUMERIC_TYPES) else None


def _promote_timestamps(timestamp_types: Collection[pa.DataType]) -> pa.DataType:
    """Return the timestamp type with the finest unit, in the common time zone or otherwise in UTC."""
    unit = max((timestamp_type.unit for timestamp_type in timestamp_types), key=_TIME_UNITS.index)
    time_zones = {timestamp_type.tz for timestamp_type in timestamp_types}
    return pa.timestamp(unit, time_zones.pop() if len(time_zones) == 1 else "UTC")


def cast_losslessly(array: pa.Array, target_type: pa.DataType) -> pa.Array:
    """Cast `array` to the normalized `target_type`, except that text may remain dictionary-encoded.

    Raises one of `CAST_ERRORS` if a value would change.
    """
    source_type = array.type
    if source_type == target_type:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), target_type)
    if pa.types.is_dictionary(source_type) and pa.types.is_string(target_type) and len(array.dictionary) <= len(array):
        return array.cast(_DICTIONARY_OF_TEXT)
    if source_type != get_value_type(source_type):
        return cast_losslessly(unwrap_array(array), target_type)
    if pa.types.is_list_view(source_type) or pa.types.is_large_list_view(source_type):
        array = _convert_list_view(array)
    if pa.types.is_dictionary(target_type):
        return cast_losslessly(array, target_type.value_type).dictionary_encode()
    if pa.types.is_decimal(source_type) and pa.types.is_floating(target_type):
        return _cast_decimals_to_floats(array)
    if array.offset:
        array = pa.concat_arrays([array])  # casting a slice costs as much as casting all rows before it too
    return array.cast(target_type)


def _convert_list_view(array: pa.Array) -> pa.LargeListArray:
    """Convert a list view to a list, because Arrow's cast gives incorrect results."""
    lengths = array.value_lengths().fill_null(0).cast(pa.int64())
    offsets = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(lengths)])
    return pa.LargeListArray.from_arrays(offsets, array.flatten(), mask=array.is_null())


def _cast_decimals_to_floats(decimals: pa.Array) -> pa.Array:
    floats = decimals.cast(pa.string()).cast(pa.float64())  # the direct cast does not round correctly
    round_tripped = floats.cast(pa.string()).cast(decimals.type)
    changed_values = decimals.filter(pc.not_equal(round_tripped, decimals))
    if len(changed_values):
        raise pa.ArrowInvalid(f"{changed_values[0]} has too many digits")
    return floats
