"""Tests of the conversions between Arrow values, storage types and Python scalars."""

import json
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from dgbt.data.arrow_types import make_scalar_input
from dgbt.data.decoding import decode_batch
from dgbt.data.drift import count_drift
from dgbt.data.scalars import decode_threshold, parse_scalar
from dgbt.data.schema import Input, Schema
from dgbt.data.serialization import schema_from_json, schema_to_json
from dgbt.data.sort_keys import to_sort_keys
from dgbt.errors import DataError

deterministic = settings(derandomize=True, database=None, deadline=None, max_examples=150)

NUMBERS_BY_ARROW_TYPE = {
    pa.int8(): st.integers(-128, 127),
    pa.int32(): st.integers(-(2**31), 2**31 - 1),
    pa.int64(): st.integers(-(2**63), 2**63 - 1) | st.integers(2**53 - 2, 2**53 + 5),
    pa.uint64(): st.integers(0, 2**64 - 1) | st.integers(2**64 - 3000, 2**64 - 1),
    pa.decimal128(30, 0): st.integers(-(2**65), 2**65).map(Decimal),
    pa.float16(): st.floats(width=16, allow_nan=False).map(np.float16),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.float64(): st.floats(allow_nan=False) | st.floats(-300, 300),
}
ARRAYS_OF_EACH_SCALAR_TYPE = [
    pa.array([False, True]),
    pa.array([-5, 2**53 + 1]),
    pa.array([1, 2**64 - 1], pa.uint64()),
    pa.array([0.7, np.inf], pa.float32()),
    pa.array([Decimal("-0.10"), Decimal("1234567890123456.78")]),
    pa.array([date(1, 1, 1), date(9999, 12, 31)]),
    pa.array([time(0), time(23, 59, 59, 999_999)]),
    pa.array([datetime(1500, 1, 1), datetime(9999, 12, 31, 23, 59, 59)]),
    pa.array([pd.Timestamp(1_699_999_999_999_999_999), pd.Timestamp(1_700_000_000_000_000_001)], pa.timestamp("ns")),
    pa.array([timedelta(days=-200_000), timedelta(seconds=1)]),
]


def decode_column(array, column):
    """Decode `array` as the input `column` of a file named f.parquet."""
    return decode_batch(pa.table({column.name: array}), [column], "f.parquet")[0]


@pytest.mark.parametrize("storage", ["float32", "float64", "int64", "uint64", "uint8"])
@deterministic
@given(data=st.data())
def test_number_is_rounded_up_to_nearest_storage_value(storage, data):
    arrow_type = data.draw(st.sampled_from(list(NUMBERS_BY_ARROW_TYPE)))
    array = pa.array(data.draw(st.lists(NUMBERS_BY_ARROW_TYPE[arrow_type], min_size=1, max_size=5)), arrow_type)
    is_float = storage.startswith("float")
    assume(not (is_float and pa.types.is_decimal(arrow_type)))  # decimals round to the nearest float
    stored_values = decode_column(array, Input("x", "float" if is_float else "integer", storage)).values
    original_values = array.to_numpy(zero_copy_only=False).tolist()  # Python compares its numbers exactly
    for value, stored_value in zip(original_values, stored_values, strict=True):
        if is_float:
            with np.errstate(over="ignore"):
                predecessor = float(np.nextafter(stored_value, -np.inf))
                assert stored_value == value == -np.inf or predecessor < value <= float(stored_value)
        else:
            limits = np.iinfo(storage)
            assert value <= int(stored_value) or stored_value == limits.max
            assert int(stored_value) - 1 < value or stored_value == limits.min


@pytest.mark.parametrize(
    "array",
    [
        pa.array([0.1, 0.101, -0.29, 7.0, None]),
        pa.array([0.1, 0.101, -0.29, 7.0, None], pa.float32()),
        pa.array([Decimal("0.1"), Decimal("0.101"), Decimal("-0.29"), 7, None], pa.decimal128(38, 20)),
        pa.array([Decimal("0.1"), Decimal("0.11"), Decimal("-0.29"), 7, None], pa.decimal256(50, 2)),
        pa.array([Decimal("0.1"), Decimal("0.11"), Decimal("-0.29"), 7, None], pa.decimal32(4, 2)),
    ],
)
def test_decimal_input_accepts_any_scale_and_floats(array):
    values, missing = decode_column(array, Input("x", "decimal", "int64", scale=2))
    assert values[:4].tolist() == [10, 11, -29, 700]
    assert missing.tolist() == [False] * 4 + [True]


@deterministic
@given(st.lists(st.tuples(st.integers(-(10**11), 3 * 10**11), st.sampled_from(["s", "ms", "us", "ns"])), min_size=2))
def test_timestamp_order_is_preserved_across_units_zones_and_centuries(timestamps):
    column = Input("x", "timestamp", "int64")
    stored_by_time = {}
    for seconds, unit in timestamps:
        ticks_per_second = 1000 ** ["s", "ms", "us", "ns"].index(unit)
        for ticks in (seconds * ticks_per_second, seconds * ticks_per_second + 1):
            if abs(ticks) < 8.9e18:
                arrow_type = pa.timestamp(unit, "Asia/Tokyo" if ticks % 3 else None)
                stored_value = decode_column(pa.array([ticks], arrow_type), column).values[0]
                assert stored_by_time.setdefault(Fraction(ticks, ticks_per_second), stored_value) == stored_value
    sorted_times = sorted(stored_by_time)
    assert (np.diff([stored_by_time[exact_time] for exact_time in sorted_times]).view(np.uint64) > 0).all()
    assert sorted(stored_by_time, key=stored_by_time.get) == sorted_times


def test_date_input_accepts_date32_date64_and_timestamps():
    days = [date(1969, 12, 31), date(9999, 12, 31)]
    midnights = pa.array([datetime(1969, 12, 31), datetime(9999, 12, 31)], pa.timestamp("ms"))
    for array in (pa.array(days), pa.array(days, pa.date64()), midnights):
        assert decode_column(array, Input("x", "date", "int64")).values.tolist() == [-1, 2_932_896]


@pytest.mark.parametrize("array", ARRAYS_OF_EACH_SCALAR_TYPE, ids=lambda array: str(array.type))
def test_thresholds_levels_and_classes_round_trip(array):
    column = make_scalar_input("x", array.type)
    scalars = tuple(array.to_pylist())
    sort_keys = to_sort_keys(decode_column(array, column).values)
    assert tuple(decode_threshold(column, sort_key) for sort_key in sort_keys) == scalars

    schema = Schema((replace(column, levels=scalars[::-1]),), "y", scalars, "w", None, ((scalars[0], 2.0),))
    loaded = schema_from_json(json.loads(json.dumps(schema_to_json(schema), allow_nan=False)))
    assert loaded == schema
    assert list(map(type, loaded.classes)) == list(map(type, scalars))
    with_null = pa.concat_arrays([array, pa.nulls(1, array.type)])
    assert decode_column(with_null, loaded.inputs[0]).values.tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    "corruption",
    [
        {"storage": "float32"},
        {"type": "blob"},
        {"levels": ["a", "a"]},
        {"levels": [1]},
        {"length": 3},
        {"unknown_key": 1},
    ],
)
def test_corrupt_schema_is_rejected(corruption):
    serialized = schema_to_json(Schema((Input("x", "text", "int64", ("a",)),), "y", None))
    serialized["inputs"][0] |= corruption
    with pytest.raises(ValueError, match=r"is invalid|twice|inconsistently|not of type"):
        schema_from_json(serialized)


@pytest.mark.parametrize("n_repeats", [1, 100])
@pytest.mark.parametrize("arrow_type", [pa.string(), pa.large_string(), pa.string_view(), pa.binary()])
def test_level_lookup_is_independent_of_encoding_and_batch_size(arrow_type, n_repeats):
    column = Input("x", "text", "int64", ("", "nan", "ü"))
    array = pa.array(["skipped", *["ü", None, "", "new", "nan"] * n_repeats]).cast(arrow_type)
    encoded = [array.dictionary_encode(), array.cast(pa.large_binary()).dictionary_encode(null_encoding="encode")]
    for variant in (array, *encoded, pa.chunked_array([array[:2], array[2:]])):
        assert decode_column(variant[1:], column).values.tolist() == [2, -1, 0, -1, 1] * n_repeats


def test_number_between_levels_is_unseen():
    column = Input("x", "integer", "int64", (1, 2))
    assert decode_column(pa.array([1.0, 1.5, 2.0, np.nan, 1e30]), column).values.tolist() == [0, -1, 1, -1, -1]


@pytest.mark.parametrize("array", [pa.nulls(2), pa.array([np.nan, None]), pa.nulls(2, pa.string())])
@pytest.mark.parametrize(
    "column",
    [Input("x", "date", "int64"), Input("x", "text", "int64", ("a",)), Input("x", "boolean", "uint8", length=3)],
)
def test_all_missing_column_may_have_any_type(array, column):
    values, missing = decode_column(array, column)
    assert (values == -1).all() if column.levels else missing.all()


@pytest.mark.parametrize(
    ("array", "column", "message"),
    [
        ([None, "7"], Input("x", "integer", "int64"), "'7', but integer values"),
        ([None, 7], Input("x", "text", "int64", ("7",)), "7, but text values"),
        ([1, 2], Input("x", "boolean", "uint8"), "2, but boolean values"),
        ([20240101], Input("x", "date", "int64"), "20240101, but date values"),
        ([[1, 2], None, [3]], Input("x", "integer", "int64", length=2), r"\[3\], which has 1 entries instead of 2"),
        (["01", "0x"], Input("x", "boolean", "uint8", length=2, encoding="bits"), "'0x', in which 'x' is not 0 or 1"),
        (["0g"], Input("x", "boolean", "uint8", length=8, encoding="hex"), "'0g', in which 'g' is not a hex"),
    ],
)
def test_invalid_value_error_names_column_source_and_value(array, column, message):
    with pytest.raises(DataError, match=rf"Column 'x' in f\.parquet holds {message}"):
        decode_column(pa.array(array), column)


@pytest.mark.parametrize("make_list_type", [pa.list_, pa.large_list, pa.list_view, partial(pa.list_, list_size=2)])
def test_null_vectors_and_entries_are_missing(make_list_type):
    array = pa.array([[9, 9], [1, None], None, [3, 4]], make_list_type(pa.int16()))[1:]
    values, missing = decode_column(array, Input("x", "integer", "int64", length=2))
    assert np.where(missing, -1, values).tolist() == [[1, -1], [-1, -1], [3, 4]]


def test_slice_of_storage_type_is_not_copied_and_retains_nulls():
    source = np.arange(20.0)
    values, missing = decode_column(pa.array(source, mask=source % 3 == 0)[11:], Input("x", "float", "float64"))
    assert np.shares_memory(values, source)
    assert missing.tolist() == (source[11:] % 3 == 0).tolist()


def test_unseen_levels_and_first_nulls_are_counted():
    table = pa.table({"a": ["p", "new", None], "b": [np.nan, None, 1.0], "c": [None, 1.0, 1.0]})
    inputs = [
        Input("a", "text", "int64", ("p",), had_missing=False),
        Input("b", "float", "float64", had_missing=False),
        Input("c", "float", "float64"),
    ]
    counts = count_drift(table, inputs, decode_batch(table, inputs))
    assert counts == {("unseen_levels", "a"): 1, ("first_nulls", "a"): 1, ("first_nulls", "b"): 2}


@pytest.mark.parametrize(
    ("value", "arrow_type", "expected"),
    [
        ("1", pa.int8(), 1),
        (np.int64(1), pa.float64(), 1.0),
        ("1.5", pa.int8(), None),
        ("yes", pa.int8(), None),
        ("True", pa.bool_(), True),
        (0, pa.bool_(), False),
        (1, pa.string(), "1"),
        (0.7, pa.float32(), float(np.float32(0.7))),
        ("2024-01-31", pa.date32(), date(2024, 1, 31)),
    ],
)
def test_option_value_is_parsed_as_column_type(value, arrow_type, expected):
    assert parse_scalar(value, make_scalar_input("x", arrow_type)) == expected
