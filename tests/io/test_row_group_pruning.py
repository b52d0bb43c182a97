"""Tests that row-group pruning skips row groups, and never drops a row that passes the filter."""

import random
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dgbt.io import row_group_pruning
from dgbt.io.row_group_reader import RowGroupReader
from tests.helpers.parquet import collect_table, open_data, read_columns, write_files

N_DATASETS = 4
FILTERS_PER_DATASET = 15

NAN = float("nan")
INFINITY = float("inf")
LONG_PREFIX = "é" * 300  # some writers truncate the statistics of long strings
VERY_LONG_PREFIX = "z" * 5000  # PyArrow omits statistics of this size


class ColumnSpec(NamedTuple):
    """Values that every one of `types` can hold, and further values that only filters use."""

    types: list
    values: list
    filter_values: list


def make_timestamps(*hours):
    """Return the times that are `hours` after the start of 2024."""
    return [datetime(2024, 1, 1) + timedelta(hours=hour) for hour in hours]


COLUMN_SPECS = {
    "integer": ColumnSpec([pa.int8(), pa.int32(), pa.int64()], [-128, -1, 0, 1, 2, 127], [0.5, "1", 1000, -(2**40)]),
    "unsigned": ColumnSpec([pa.uint64()], [0, 1, 2**31, 2**53 + 1, 2**63, 2**64 - 1], [-1, 2**53, 0.5]),
    "mixed sign": ColumnSpec([pa.uint32(), pa.int64()], [0, 1, 2**31 - 1, 2**31, 2**32 - 1], [-1, 2**32]),
    "float": ColumnSpec(
        [pa.float32(), pa.float64()], [-INFINITY, -0.0, 0.0, 0.1, 0.2, INFINITY, NAN], [0, "0.1", 0.10000000149011612]
    ),
    "half": ColumnSpec([pa.float16(), pa.float32()], [-2.0, -1.0, -0.0, 0.1, 1.0, NAN], [0, 0.0999755859375]),
    "integer and float": ColumnSpec([pa.int64(), pa.float64()], [-1, 0, 1, 2**53], [0.5, -0.0, NAN, INFINITY]),
    "decimal": ColumnSpec(
        [pa.decimal128(5, 2), pa.decimal128(20, 3), pa.float64()],
        [Decimal(text) for text in ("-100.25", "-0.50", "0.00", "0.25", "2.50")],
        [0.249, "0.251", 10**6],
    ),
    "text": ColumnSpec(
        [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int32(), pa.string())],
        ["", "a", "z", f"{VERY_LONG_PREFIX}a", f"{VERY_LONG_PREFIX}b", f"{LONG_PREFIX}a", f"{LONG_PREFIX}b", "年"],
        [LONG_PREFIX, "é", "b"],
    ),
    "boolean": ColumnSpec([pa.bool_()], [False, True], ["true"]),
    "date": ColumnSpec([pa.date32()], [date(1960, 1, 1), date(2024, 1, 1), date(2024, 1, 2)], make_timestamps(0, 12)),
    "timestamp": ColumnSpec(
        [pa.timestamp("ms"), pa.timestamp("ns", "UTC"), pa.timestamp("us", "Asia/Tokyo"), pa.date32()],
        make_timestamps(-24, 0, 24, 48),
        [*make_timestamps(-9, 9), "2024-01-01T00:00:00.000500", "2024-01-01T00:00:00Z", date(2024, 1, 2)],
    ),
    "time": ColumnSpec([pa.time32("ms"), pa.time64("us")], [time(0), time(9), time(23, 59)], ["12:00"]),
    "duration": ColumnSpec([pa.duration("s"), pa.duration("us")], [timedelta(days) for days in (-1, 0, 1)], []),
}


@pytest.fixture
def read_row_groups(monkeypatch):
    """Enable pruning for files of any size, and return a list of the indices of the row groups that are read."""
    indices = []
    original_read_range = RowGroupReader.read_range

    def read_range(reader, row_range, projection):
        indices.append(row_range.chunk_index)
        return original_read_range(reader, row_range, projection)

    monkeypatch.setattr(row_group_pruning, "_MIN_ROWS_TO_PRUNE", 0)
    monkeypatch.setattr(RowGroupReader, "read_range", read_range)
    return indices


def make_random_column(spec, n_rows, rng):
    """Return runs of values, with nulls, in one of the spec's types. Short runs make the row groups' bounds differ."""
    values = []
    while len(values) < n_rows:
        candidates = rng.sample([*spec.values, None], 2)
        values += rng.choices(candidates, [5, 1], k=rng.randint(1, 8))
    array = pa.array(values[:n_rows], spec.types[0] if spec is COLUMN_SPECS["unsigned"] else None)
    return array.cast(rng.choice(spec.types), safe=False)


def write_random_file(path, table, rng):
    """Write `table` with a random writer, row-group size and set of columns with statistics."""
    needs_pyarrow = pa.types.is_float16(table["x"].type) or pa.types.is_duration(table["x"].type)
    writer = "pyarrow" if needs_pyarrow else rng.choice(["pyarrow", "pyarrow", "polars", "duckdb"])
    if writer == "polars":
        pl.from_arrow(table).write_parquet(path, row_group_size=rng.randint(2, 6))
    elif writer == "duckdb":
        duckdb.from_arrow(table).write_parquet(str(path))
    else:
        statistics = rng.choice([True, True, True, False, ["row"]])
        pq.write_table(table, path, row_group_size=rng.randint(1, 6), write_statistics=statistics)


def make_random_condition(column, spec, rng):
    """Return a (column, operator, value) tuple with values from `spec`."""
    operator = rng.choice(["==", "!=", "<", "<=", ">", ">=", "in", "not in"])
    values = spec.values + spec.filter_values + ([] if operator[0] in "<>" else [None])
    return column, operator, rng.sample(values, rng.randint(0, 3)) if operator.endswith("in") else rng.choice(values)


def write_random_dataset(directory, specs, rng):
    """Write three random files, and one in which "x" is null or absent. Return `directory`."""
    directory.mkdir()
    for file_index in range(3):
        columns = {name: make_random_column(spec, 16, rng) for name, spec in specs.items()}
        table = pa.table(columns | {"row": range(16 * file_index, 16 * (file_index + 1))})
        write_random_file(directory / str(file_index), table, rng)
    null_columns = rng.choice([{}, {"x": pa.nulls(1)}, {"x": pa.nulls(1, pa.float64())}])  # missing, or a guessed type
    return write_files(directory, {"nulls": null_columns | {"row": [-1]}})


def make_random_filters(specs, rng):
    """Return one or two conjunctions of conditions on "x" and "y"."""
    column_lists = rng.choices([["x"], ["x", "x"], ["x", "y"]], [2, 1, 1], k=rng.choice([1, 1, 2]))
    return [[make_random_condition(name, specs[name], rng) for name in columns] for columns in column_lists]


@pytest.mark.parametrize("spec_name", COLUMN_SPECS)
def test_pruned_read_equals_unpruned_read(tmp_path, monkeypatch, read_row_groups, spec_name):
    rng = random.Random(spec_name)
    specs = {"x": COLUMN_SPECS[spec_name], "y": COLUMN_SPECS["float"]}
    n_pruned = 0
    for dataset_index in range(N_DATASETS):
        directory = write_random_dataset(tmp_path / str(dataset_index), specs, rng)
        for _ in range(FILTERS_PER_DATASET):
            filters = make_random_filters(specs, rng)
            with open_data(directory, filters=filters, threads=1) as dataset:
                read_row_groups.clear()
                with monkeypatch.context() as patch:
                    patch.setattr(row_group_pruning, "_MIN_ROWS_TO_PRUNE", INFINITY)
                    expected = collect_table(dataset, ["row"])
                n_unpruned = len(read_row_groups)
                read_row_groups.clear()
                assert collect_table(dataset, ["row"]) == expected, filters
                n_pruned += n_unpruned - len(read_row_groups)
    assert n_pruned > 0


@pytest.mark.usefixtures("read_row_groups")
@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_row_group_of_zeros_is_read_for_either_sign(tmp_path, zero):
    write_files(tmp_path, {"a": {"x": [zero]}})
    assert read_columns(tmp_path, filters=[("x", "in", [zero])]) == {"x": [zero]}


@pytest.mark.parametrize(
    ("filters", "expected_row_groups"),
    [
        ([("x", ">=", 25)], [2, 3]),
        ([("x", "in", [3, "38"])], [0, 3]),
        ([("x", "<", 0)], []),
        ([("day", "==", "2024-01-02"), ("x", "!=", 11)], [1]),
        ([[("text", "<", "05")], [("float", ">", 3.5)]], [0, 3]),
        ([[("x", "<", 5)], [("float", "==", None)]], [0, 1, 2, 3]),
    ],
)
def test_row_groups_outside_filter_are_skipped(tmp_path, read_row_groups, filters, expected_row_groups):
    table = pa.table(
        {
            "x": range(40),
            "day": [date(2024, 1, 1 + row // 10) for row in range(40)],
            "text": [f"{row:02}" for row in range(40)],
            "float": [NAN if row == 15 else row / 10 for row in range(40)],
        }
    )
    write_files(tmp_path, {"a": table}, row_group_size=10)
    assert read_columns(tmp_path, ["x"], filters=filters) == read_columns(table, ["x"], filters=filters)
    assert read_row_groups == expected_row_groups


@pytest.mark.filterwarnings("ignore:.*is deprecated")  # fastparquet warns
@pytest.mark.usefixtures("read_row_groups")
def test_incorrect_fastparquet_statistics_are_ignored(tmp_path):
    import fastparquet

    values = [5, 1, 9, 3]  # the statistics say that the minimum is 5 and the maximum is 3
    fastparquet.write(str(tmp_path / "a"), pd.DataFrame({"x": pd.Categorical(values, values)}), stats=True)
    assert read_columns(tmp_path, filters=[("x", ">", 6)]) == {"x": [9]}
