"""Tests of the sources that are not files: in-memory frames, Arrow streams and Dask frames."""

import pickle
import uuid
from datetime import date, datetime

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dgbt.errors import DataError
from dgbt.io.dataframes import convert_to_table
from tests.helpers.parquet import collect_table, open_data, read_columns, read_table


def test_pandas_types_convert_to_plain_arrow():
    frame = pd.DataFrame(
        {
            0: pd.array([2**53 + 1, None], "Int64"),
            1.5: pd.array([True, None], "boolean"),
            ("a", "b"): pd.array(["x", None], "string[python]"),
            "arrow": pd.array([1, None], "uint8[pyarrow]"),
            "category": pd.Categorical(["x", None]),
            "objects": pd.Series(["x", np.nan], dtype=object),
            "numbers": pd.Series([1, 2.5], dtype=object),
            "sparse": pd.arrays.SparseArray([0, 3]),
            "swapped": np.array([1, 2], ">i4"),
            "month": pd.period_range("1970-01", periods=2, freq="M"),
            "home": [{"floor": 1}, None],
        }
    )
    expected = {
        "0": [2**53 + 1, None],
        "1.5": [True, None],
        "('a', 'b')": ["x", None],
        "arrow": [1, None],
        "category": ["x", None],
        "objects": ["x", None],
        "numbers": [1, 2.5],
        "sparse": [0, 3],
        "swapped": [1, 2],
        "month": [0, 1],
        "home.floor": [1, None],
    }
    assert read_columns(frame) == convert_to_table(frame).to_pydict() == expected
    assert convert_to_table(frame, ["home.floor", "0"]).to_pydict() == {"home.floor": [1, None], "0": [2**53 + 1, None]}


def test_arrow_encodings_are_decoded():
    table = pa.table(
        {
            "runs": pa.RunEndEncodedArray.from_arrays([1, 2], ["a", None]),
            "flag": pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 5], pa.int8())),
            "id": pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()),
            "views": pa.ListViewArray.from_arrays([2, 0], [1, 2], [1, 2, 3]),
        }
    )
    assert read_columns(table) == {
        "runs": ["a", None],
        "flag": [False, True],
        "id": [uuid.UUID(int=1).bytes, None],
        "views": [[3], [1, 2]],
    }
    with open_data(table) as dataset:
        assert not dataset.partitions[0].has_no_nulls("runs")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["a", 1], r"mixes str \('a'\) and int \(1\)"),
        ([0.5, True], "mixes float .* and bool"),
        ([date(2024, 1, 1), datetime(2024, 1, 1, 12)], "mixes date .* and datetime"),
        ([1j, 2j], "no type for"),
        ([2**53 + 1, 0.5], "9007199254740993"),
    ],
)
def test_unconvertible_object_column_fails_only_when_read(values, message):
    frame = pd.DataFrame({"x": pd.Series(values, dtype=object), "y": [1, 2]})
    for convert in (read_table, convert_to_table):
        with pytest.raises(DataError, match=f"'x' of the frame.*{message}"):
            convert(frame)
        assert convert(frame, ["y"]).to_pydict() == {"y": [1, 2]}


def test_frame_is_not_copied_and_pickled_partition_has_only_its_rows():
    frame = pd.DataFrame({"x": np.arange(200_000.0), "id": np.arange(200_000).astype(str)})
    with open_data(frame) as dataset:
        assert np.shares_memory(next(dataset.partitions[-1].read(["x"]))["x"].to_numpy(), frame["x"].to_numpy())
    polars_frame = pl.from_pandas(frame).with_columns(
        long=pl.col("id").str.zfill(20), code=pl.col("id").cast(pl.Categorical)
    )
    for data in (frame, polars_frame):
        with open_data(data, threads=4) as dataset:
            table = collect_table(dataset)
            assert len(pickle.dumps(dataset.partitions)) < 1.5 * table.nbytes
            dataset.partitions[:] = pickle.loads(pickle.dumps(dataset.partitions))
            assert len(dataset.partitions) > 3
            assert collect_table(dataset) == table


ROWS = pa.table({"x": np.arange(70_000), "t": ["a", "b"] * 35_000, "s": [{"a": 1}] * 70_000})


@pytest.mark.parametrize(
    "make_source",
    [lambda: ROWS.to_reader(1000), lambda: duckdb.from_arrow(ROWS), lambda: pl.from_arrow(ROWS), ROWS.to_pandas],
)
def test_stream_yields_same_rows_on_every_read(make_source, tmp_path):
    with open_data(make_source(), cache_dir=tmp_path) as dataset:
        assert collect_table(dataset) == collect_table(dataset) == ROWS.flatten()
        assert not list(tmp_path.iterdir())


def test_stream_is_spilled_to_disk():
    batches = (pa.record_batch({"x": pa.repeat(index, 2**17)}) for index in range(40))
    baseline_bytes = pa.total_allocated_bytes()
    with open_data(pa.RecordBatchReader.from_batches(pa.schema({"x": pa.int64()}), batches)) as dataset:
        assert pa.total_allocated_bytes() - baseline_bytes < 2**21
        assert sum(partition.n_rows for partition in dataset.partitions) == 40 * 2**17


def test_failing_stream_raises_and_empty_stream_keeps_schema():
    def generate_batches():
        yield from ROWS.to_batches()
        raise ConnectionError("connection to the database lost")

    with pytest.raises(DataError, match="connection to the database lost"):
        read_columns(pa.RecordBatchReader.from_batches(ROWS.schema, generate_batches()))
    assert read_columns(pa.RecordBatchReader.from_batches(ROWS.schema, [])) == {"x": [], "t": [], "s.a": []}


def test_dask_frame_is_computed_once():
    frame = dd.from_pandas(pd.DataFrame({"x": range(100)}), 4).map_partitions(lambda rows: rows.sample(frac=1))
    with open_data(frame) as dataset:
        assert collect_table(dataset) == collect_table(dataset)
        assert sorted(collect_table(dataset)["x"].to_pylist()) == list(range(100))


def test_dask_partition_schemas_are_unified():
    partitions = [
        {"x": [1], "t": [None], "bad": [1]},
        {"x": [], "t": [], "bad": []},
        {"x": [2.5], "t": ["a"], "bad": ["b"]},
    ]
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_delayed([dask.delayed(pd.DataFrame)(partition) for partition in partitions], verify_meta=False)
    assert read_columns(frame, ["x", "t"]) == {"x": [1, 2.5], "t": [None, "a"]}
    with pytest.raises(DataError, match="'bad' is int64 in partition 0, but string in partition 2"):
        read_columns(frame)
