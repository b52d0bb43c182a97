"""Tests of unifying the schemas of files whose columns and types differ."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dgbt.errors import DataError
from tests.helpers.parquet import open_data, read_columns, read_table, write_files

NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)


def write_column_files(root, *arrays):
    """Write each array as the column "x" of the files "a", "b" and "c"."""
    return write_files(
        root, {name: {"x": array, "y": [1] * len(array)} for name, array in zip("abc", arrays, strict=False)}
    )


def make_array(value, arrow_type=None):
    """Return an Arrow array whose only element is `value`."""
    return pa.array([value], arrow_type)


@pytest.mark.parametrize(
    ("arrays", "expected_type"),
    [
        ([make_array(1, "int32"), make_array(2**53 + 1)], pa.int64()),
        ([make_array(-1, "int8"), make_array(255, "uint8")], pa.int16()),
        ([make_array(-1, "int8"), make_array(2**62, "uint64")], pa.int64()),
        ([make_array(2**24 + 1, "int32"), make_array(0.1, "float32"), make_array(2**53)], pa.float64()),
        ([pa.array(np.float16([0.1])), make_array(0.1, "float32")], pa.float32()),
        ([make_array(Decimal("1.5")), make_array(Decimal("100.125"))], pa.decimal128(6, 3)),
        ([make_array(Decimal("1.5")), make_array(2**63 - 1)], pa.decimal128(21, 1)),
        ([make_array(Decimal("1.5")), make_array(0.25)], pa.float64()),
        ([make_array("a"), make_array("b", pa.large_string()), make_array("c", pa.string_view())], pa.string()),
        (
            [
                make_array("a").dictionary_encode(),
                make_array("b", pa.dictionary(pa.int8(), pa.string())),
                make_array("c"),
            ],
            pa.string(),
        ),
        ([make_array(None), make_array(None, "double"), make_array("a")], pa.string()),
        ([make_array(None, "double"), make_array(2**53 + 1)], pa.int64()),
        ([pa.array([], "string"), make_array(True)], pa.bool_()),
        (
            [make_array(NOON, pa.timestamp("ms", "Asia/Tokyo")), make_array(NOON, pa.timestamp("ns", "UTC"))],
            pa.timestamp("ns", "UTC"),
        ),
        (
            [make_array(timedelta(1), pa.duration("s")), make_array(timedelta(0, 0, 1), pa.duration("us"))],
            pa.duration("us"),
        ),
        (
            [make_array([1, 2], pa.list_(pa.int8(), 2)), make_array([0.5, 1], pa.large_list(pa.float32()))],
            pa.list_(pa.float64()),
        ),
    ],
)
def test_types_unify_losslessly_in_any_order(tmp_path, arrays, expected_type):
    for index, order in enumerate((arrays, arrays[::-1])):
        column = read_table(write_column_files(tmp_path / str(index), *order))["x"]
        assert column.type == expected_type
        assert column.to_pylist() == [value for array in order for value in array.to_pylist()]


def test_dates_and_naive_timestamps_are_utc(tmp_path):
    write_column_files(
        tmp_path,
        make_array(date(2024, 1, 1)),
        make_array(NOON.replace(tzinfo=None)),
        make_array(NOON, pa.timestamp("ms", "Asia/Tokyo")),
    )
    assert read_columns(tmp_path)["x"] == [NOON.replace(hour=0), NOON, NOON]


def test_int96_timestamps_do_not_overflow(tmp_path):
    columns = {"x": [datetime(1, 1, 1), datetime(9999, 12, 31)]}
    assert read_columns(write_files(tmp_path, {"a": columns}, use_deprecated_int96_timestamps=True)) == columns


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (make_array(0.5), make_array(2**53 + 1), "'x' is int64 in .*/b.*9007199254740993"),
        (make_array(-1), make_array(2**63, "uint64"), "'x' is uint64 in .*/b.*9223372036854775808"),
        (
            make_array(0.5),
            make_array(Decimal("0.12345678901234567891")),
            "'x' is decimal.* in .*/b.*0.12345678901234567891",
        ),
        (
            make_array(0, pa.timestamp("ns")),
            make_array(datetime(9999, 1, 1)),
            "'x' is timestamp.* in .*/b.*253370764800",
        ),
        (make_array("a"), make_array(b"\xff"), "'x' is binary in .*/b"),
        (make_array(1), make_array("1"), "'x' is int64 in .*/a, but string in .*/b"),
        (make_array(1), make_array(True), "'x' is int64 in .*/a, but bool in .*/b"),
        (make_array(1), make_array(NOON), "'x' is int64 in .*/a, but timestamp.* in .*/b"),
    ],
)
def test_type_conflict_fails_only_its_column(tmp_path, first, second, message):
    with pytest.raises(DataError, match=rf"{message}.*exclude=\['x'\]"):
        read_columns(write_column_files(tmp_path, first, second))
    assert read_columns(tmp_path, ["y"]) == {"y": [1, 1]}


def test_missing_and_reordered_columns_are_unified(tmp_path):
    write_files(
        tmp_path, {"1": {"c": [1], "a": [1]}, "2": {"a": [2], "b": [2], "c": [2]}, "3": {"a": [3], "new": ["3"]}}
    )
    assert list(read_columns(tmp_path).items()) == [
        ("a", [1, 2, 3]),
        ("new", [None, None, "3"]),
        ("b", [None, 2, None]),
        ("c", [1, 2, None]),
    ]
    assert read_columns(tmp_path, ["new"]) == {"new": [None, None, "3"]}


def test_has_no_nulls_uses_footer_statistics(tmp_path):
    write_files(
        tmp_path, {"1": {"full": [1], "nullable": [1], "rare": [1]}, "2": {"full": [1, 2], "nullable": [1, None]}}
    )
    with open_data(tmp_path) as dataset:
        assert [name for name in dataset.schema.names if dataset.partitions[0].has_no_nulls(name)] == ["full"]
    with open_data(write_files(tmp_path, {"3": {"full": [None, 1]}}, write_statistics=False)) as dataset:
        assert not dataset.partitions[0].has_no_nulls("full")


def test_struct_fields_become_columns(tmp_path):
    write_files(
        tmp_path,
        {"1": {"s": [{"a": 1, "in": {"b": "x"}}, None]}, "2": {"s": [{"c": True, "a": 2.5}]}, "3": {"s.a": [4]}},
    )
    expected = {"s.c": [None, None, True, None], "s.a": [1, None, 2.5, 4], "s.in.b": ["x", None, None, None]}
    assert read_columns(tmp_path) == expected
    assert read_columns(tmp_path, ["s.in.b"]) == {"s.in.b": expected["s.in.b"]}


def test_unusual_column_names_are_preserved(tmp_path):
    columns = {name: [index] for index, name in enumerate(["a b", "a_b", "a.b", "a", "A", "[\"x', y]", "年齢", ""])}
    write_files(tmp_path, {"a": columns})
    assert read_columns(tmp_path) == columns
    assert all(read_columns(tmp_path, [name]) == {name: columns[name]} for name in columns)


@pytest.mark.parametrize(("other", "value"), [("s.a", 2), ("s", {"a": 2})])
def test_duplicate_name_fails_only_its_column(tmp_path, other, value):
    table = pa.Table.from_arrays([[1], [value], [3]], ["s.a", other, "y"])
    for data in (table, write_files(tmp_path, {"a": table})):
        with pytest.raises(DataError, match=r"2 columns named 's\.a'"):
            read_columns(data)
        assert read_columns(data, ["y"]) == {"y": [3]}


@pytest.mark.filterwarnings("ignore:.*is deprecated")
@pytest.mark.parametrize("engine", ["pyarrow", "fastparquet"])
def test_pandas_index_and_categoricals_match_between_frame_and_file(tmp_path, engine):
    frame = pd.DataFrame({"x": [1, 2], "code": pd.Categorical([7, 5])}, index=pd.Index([8, 3], name="id"))
    frame.to_parquet(tmp_path / "named", engine=engine)
    frame.rename_axis(None).to_parquet(tmp_path / "unnamed", engine=engine)
    for data in (frame, tmp_path / "named", tmp_path / "unnamed"):
        assert read_columns(data) == {"x": [1, 2], "code": [7, 5]}
        assert read_table(data)["code"].type == pa.dictionary(pa.int32(), pa.int64())
    assert (
        read_columns(frame, required_columns=["id"])["id"]
        == read_columns(tmp_path / "named", required_columns=["id"])["id"]
        == [8, 3]
    )
