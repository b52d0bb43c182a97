"""Tests of Hive partitioning and of the `filters` option."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dgbt.errors import DataError, OptionError
from tests.helpers.parquet import collect_table, open_data, read_columns, write_files

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def write_hive_dataset(root, name, texts):
    """Write one row for each of `texts`, in the Hive directory `name=text`, and return `root`."""
    return write_files(root, {f"{name}={text}/part": {"row": [row]} for row, text in enumerate(texts)})


@pytest.mark.parametrize(
    "values",
    [
        {"9": 9, "10": 10, "-1": -1, HIVE_NULL: None, "NULL": None},
        {"01234": "01234", "1234": "1234"},
        {"0.5": 0.5, "2": 2.0, "1e-07": 1e-7},
        {"1.10": "1.10", "1.1": "1.1"},
        {"1e5": "1e5", "2e5": "2e5"},
        {"99999999999999999998": "99999999999999999998", "99999999999999999999": "99999999999999999999"},
        {"true": True, "False": False},
        {"2024-01-01": date(2024, 1, 1), HIVE_NULL: None},
        {"2024-01-01": "2024-01-01", "2024-13-01": "2024-13-01"},
        {"2024-01-01%2010%3A00%3A00.000000000": datetime(2024, 1, 1, 10), "2024-01-02": datetime(2024, 1, 2)},
        {"2024-01-01 10%3A00%3A00%2B01": datetime(2024, 1, 1, 9, tzinfo=UTC)},
        {"a%2Fb%3Dc": "a/b=c", "S%C3%A3o Paulo+": "São Paulo+", "": "", "NULL": "NULL", "nan": "nan", HIVE_NULL: None},
    ],
)
def test_hive_column_type_is_inferred_from_values(tmp_path, values):
    actual = read_columns(write_hive_dataset(tmp_path, "k", values))
    expected = list(values.values())
    assert [(type(value), value) for value in actual["k"]] == [
        (type(expected[row]), expected[row]) for row in actual["row"]
    ]


def test_hive_column_takes_type_of_reference(tmp_path):
    with open_data(pa.table({"zip": ["01234"], "month": [11]})) as training:
        actual = read_columns(write_files(tmp_path, {"zip=1234/month=01/a": {"x": [1]}}), reference=training)
    assert actual == {"x": [1], "zip": ["1234"], "month": [1]}


def test_hive_directory_above_root_is_column_only_if_required(tmp_path):
    write_files(tmp_path, {"year=2024/_day=1/a": {"x": [1]}, "year=2025/_day=2/a": {"x": [2]}})
    assert read_columns(tmp_path / "year=2024") == {"x": [1], "_day": [1]}
    assert read_columns(tmp_path / "year=2024", required_columns=["year"]) == {"x": [1], "year": [2024], "_day": [1]}
    assert read_columns(tmp_path / "year=2024", filters=[("year", "=", 2024)]) == {"x": [1], "_day": [1]}
    assert read_columns(sorted(tmp_path.glob("*/*/a"))) == {"x": [1, 2], "year": [2024, 2025], "_day": [1, 2]}


def test_column_can_come_from_directories_files_or_both(tmp_path):
    write_files(tmp_path, {"a": {"zip": ["1"], "x": [1]}, "zip=2/a": {"zip": ["2"], "x": [2]}, "zip=3/a": {"x": [3]}})
    assert read_columns(tmp_path) == {"zip": ["1", "2", "3"], "x": [1, 2, 3]}
    assert read_columns(tmp_path, filters=[("zip", "!=", "2")])["x"] == [1, 3]


def test_pruned_files_are_not_opened(tmp_path):
    write_hive_dataset(tmp_path, "day", ["2024-01-01", "2024-01-02"])
    (tmp_path / "day=2024-01-01/part").write_text("corrupt")
    with open_data(tmp_path, filters=[["day", ">", "2024-01-01"]]) as dataset:
        assert [file["path"] for file in dataset.files] == [f"{tmp_path}/day=2024-01-02/part"]
        assert not dataset.is_filtered
        assert dataset.partitions[0].has_no_nulls("day")
    with pytest.raises(DataError, match=r"No directory passes.*day"):
        read_columns(tmp_path, filters=[("day", ">", date(2025, 1, 1))])


@pytest.mark.parametrize(
    ("texts", "condition", "expected"),
    [
        (["9", "10", HIVE_NULL], (">", "9"), [10]),
        (["9", "10", HIVE_NULL], ("==", None), [None]),
        (["06", "07", "10"], (">", 6), ["07", "10"]),
        (["06", "07", "10"], ("<", "7"), ["06"]),
        (["06", "07", "10"], ("in", [6, 10]), ["06", "10"]),
        (["01234", "1234"], ("==", 1234), ["1234"]),
        (["01234", "1234"], ("==", "01234"), ["01234"]),
    ],
)
def test_hive_directories_are_pruned_by_value(tmp_path, texts, condition, expected):
    assert read_columns(write_hive_dataset(tmp_path, "k", texts), filters=[("k", *condition)])["k"] == expected


ROWS = pa.table(
    {
        "row": range(4),
        "small": pa.array([1, 2, 3, None], pa.int8()),
        "big": pa.array([2**53, 2**53 + 1, 2**63, None], pa.uint64()),
        "single": pa.array([0.1, 0.2, float("nan"), None], pa.float32()),
        "money": [Decimal("0.10"), Decimal("0.20"), Decimal("0.30"), None],
        "text": pa.array(["5", "b", "", None]).dictionary_encode(),
        "flag": [True, False, True, None],
        "day": [date(2024, 1, 1), date(2024, 1, 2), date(2024, 1, 3), None],
        "at": pa.array([0, 3600, 7200, None], pa.timestamp("s", "Europe/Paris")),
        "clock": [time(9), time(12), time(15), None],
        "home": [{"floor": 1}, {"floor": 2}, {"floor": None}, None],
        "nothing": pa.nulls(4),
    }
)


@pytest.mark.parametrize(
    ("filters", "expected_rows"),
    [
        (("small", ">=", "2"), [1, 2]),
        ([("small", "<", 2.5)], [0, 1]),
        ([("small", "<", 1000)], [0, 1, 2]),
        ([("small", "in", [2.5, "3", 1000])], [2]),
        ([("small", "in", [])], []),
        ([("small", "!=", 2)], [0, 2]),
        ([("small", "not in", {2})], [0, 2, 3]),
        ([("small", "is not", None)], [0, 1, 2]),
        ([("big", "==", 2**53 + 1)], [1]),
        ([("big", ">=", 2**63)], [2]),
        ([("big", ">", -1)], [0, 1, 2]),
        ([("single", "==", 0.1)], [0]),
        ([("single", "==", None)], [2, 3]),
        ([("single", "!=", "0.1")], [1]),
        ([("money", "<=", 0.2)], [0, 1]),
        ([("money", ">", "0.195")], [1, 2]),
        ([("text", "in", [5, ""])], [0, 2]),
        ([("text", ">", "a")], [1]),
        ([("flag", "=", "true")], [0, 2]),
        ([("day", ">=", "2024-01-02")], [1, 2]),
        ([("day", ">=", datetime(2024, 1, 2, 12))], [2]),
        ([("day", "==", pd.Timestamp("2024-01-02"))], [1]),
        ([("at", "==", "1970-01-01 02:00")], [1]),
        ([("at", ">=", "1970-01-01T01:00:00.5Z")], [2]),
        ([("at", ">", date(1970, 1, 1))], [0, 1, 2]),
        ([("clock", "<", "12:00")], [0]),
        ([("home.floor", "==", 2)], [1]),
        ([("nothing", ">", 2)], []),
        ([("small", ">", 1), ("flag", "==", True)], [2]),
        ([[("small", "==", 1)], [("text", "==", "b"), ("flag", "==", False)]], [0, 1]),
    ],
)
def test_filter_values_are_cast_to_column_type(tmp_path, filters, expected_rows):
    for data in (ROWS, write_files(tmp_path, {"a": ROWS})):
        with open_data(data, filters=filters) as dataset:
            assert collect_table(dataset, ["row"])["row"].to_pylist() == expected_rows
            assert sum(len(batch) for partition in dataset.partitions for batch in partition.read([])) == len(
                expected_rows
            )


def test_disjunction_over_hive_and_file_columns_matches_pyarrow(tmp_path):
    table = pa.table({"x": range(60), "a": [row % 3 for row in range(60)], "b": [row % 4 for row in range(60)]})
    pq.write_to_dataset(table, tmp_path, ["a", "b"])
    filters = [[("a", "=", 0), ("x", ">", 30)], [("b", "in", [1, 2]), ("a", "!=", 1)], [("x", "<", 3)]]
    expected = table.filter(pq.filters_to_expression(filters))["x"].to_pylist()
    assert sorted(read_columns(tmp_path, filters=filters)["x"]) == expected


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ("small > 1", "'small > 1' is not valid.*each condition"),
        ([("small", "~", 1)], "operator '~'"),
        ([("small", "in", 1)], "list of values"),
        ([("small", "==", [1])], "one value"),
        ([("small", "==", "many")], "'small'.*int8.*'many'"),
        ([("day", ">", "May")], "'day'.*'May'"),
        ([("text", ">", 5)], "'text'.*as text"),
        ([("smal", "==", 1)], "'smal'.*Did you mean 'small'"),
    ],
)
def test_invalid_filter_is_rejected_on_open(tmp_path, filters, message):
    with (
        pytest.raises((OptionError, DataError), match=message),
        open_data(write_files(tmp_path, {"a": ROWS}), filters=filters),
    ):
        pass
