"""Tests that every source gives the same model as the same rows in one Arrow table."""

import os
import tempfile
from datetime import date, timedelta
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dgbt
from tests.helpers.parquet import open_data, read_table, write_files

TRAIN_OPTIONS = {"preset": "plain", "n_estimators": 3, "min_samples_leaf": 2, "threads": 1, "progress": False}


def make_loans(n_rows=600):
    """Return a table with features of seven types, all of which affect the binary target `y`."""
    rng = np.random.default_rng(0)
    integers = {name: rng.integers(0, 20, n_rows) for name in ("count", "rate", "single", "town", "flag", "at", "big")}
    is_null = rng.random(n_rows) < 0.1
    return pa.table(
        {
            "count": pa.array(integers["count"], "int32"),
            "rate": pa.array(integers["rate"] / 7, mask=is_null),
            "single": pa.array(integers["single"] / 3, "float32"),
            "town": pa.array([f"town {integer}" for integer in integers["town"]], mask=is_null[::-1]),
            "flag": integers["flag"] > 9,
            "at": pa.array(integers["at"] + 1_700_000_000, pa.timestamp("s", "UTC")).cast(pa.timestamp("ms", "UTC")),
            "big": integers["big"] + 2**53,
            "y": np.where(sum(integers.values()) > 66, "bad", "good"),
        }
    )


@pytest.mark.filterwarnings("ignore:.*is deprecated")  # fastparquet warns
def test_digest_is_independent_of_writer_and_source(tmp_path):
    import fastparquet

    rows = make_loans()
    frame = rows.to_pandas()
    pq.write_table(rows, tmp_path / "pyarrow", row_group_size=77)
    duckdb.from_arrow(rows).write_parquet(str(tmp_path / "duckdb"))
    pl.from_arrow(rows).write_parquet(tmp_path / "polars")
    fastparquet.write(str(tmp_path / "fastparquet"), frame.astype({"town": "category", "y": object}))
    dd.from_pandas(frame, 3).to_parquet(tmp_path / "dask")
    sources = [frame, dd.from_pandas(frame, 3), pl.from_arrow(rows), duckdb.from_arrow(rows), rows.to_reader(50)]
    model = dgbt.train(rows, "y", **TRAIN_OPTIONS)
    assert set(model.trees()["feature"].dropna()) == set(rows.column_names[:-1])
    assert {dgbt.train(data, "y", **TRAIN_OPTIONS).digest for data in [*tmp_path.iterdir(), *sources]} == {model.digest}


def test_digest_is_independent_of_hive_writer(tmp_path):
    rows = (
        make_loans()
        .drop_columns("y")
        .append_column("day", pa.array(sorted([date(2024, 1, 1), date(2024, 1, 2)] * 300)))
    )
    pq.write_to_dataset(rows, tmp_path / "pyarrow", ["day"], use_threads=False)
    duckdb.from_arrow(rows).write_parquet(str(tmp_path / "duckdb"), partition_by=["day"])
    pl.from_arrow(rows).write_parquet(tmp_path / "polars", partition_by="day")
    assert len({dgbt.train(data, "single", **TRAIN_OPTIONS).digest for data in [rows, *tmp_path.iterdir()]}) == 1


# Each has a type, a function from a small integer to a value of that type, and other types that writers use for it.
COLUMN_SPECS = [
    (pa.int64(), lambda n: n - 5, [pa.int8(), pa.int32()]),
    (pa.float64(), float, [pa.int16(), pa.uint64(), pa.float32()]),
    (pa.float32(), lambda n: n / 4, [pa.float16()]),
    (pa.bool_(), lambda n: n > 5, []),
    (pa.decimal128(9, 2), lambda n: Decimal(n) / 2, [pa.decimal128(4, 1)]),
    (pa.string(), "é{}".format, [pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]),
    (pa.date32(), lambda n: date(2024, 1, 1 + n), [pa.date64()]),
    (pa.timestamp("ns", "UTC"), lambda n: n * 10**9, [pa.timestamp("ms", "Asia/Tokyo"), pa.timestamp("us")]),
    (pa.duration("us"), lambda n: timedelta(seconds=n), [pa.duration("s")]),
    (pa.list_(pa.int32()), lambda n: [n, n % 3], [pa.large_list(pa.int8())]),
    (pa.struct({"in": pa.int64()}), lambda n: {"in": n}, [pa.struct({"in": pa.int32()})]),
]


def apply_schema_drift(rows, alternative_types, rng):
    """Return `rows` with shuffled columns of other types, and with all-null columns retyped or dropped."""
    columns = {}
    for name in rng.permutation(rows.column_names).tolist():
        column = rows[name]
        if column.null_count < len(rows):
            types = [column.type, *alternative_types.get(name, ())]
            columns[name] = column.cast(types[rng.integers(len(types))])
        elif rng.random() < 0.7:
            columns[name] = pa.nulls(len(rows), [pa.null(), pa.float64(), pa.string()][rng.integers(3)])
    return pa.table(columns)


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(
    column_specs=st.lists(st.sampled_from(COLUMN_SPECS), min_size=1, max_size=5),
    file_boundaries=st.lists(st.integers(30, 150), max_size=5),
    is_partitioned=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_files_with_schema_drift_match_uniform_table(column_specs, file_boundaries, is_partitioned, seed):
    rng = np.random.default_rng(seed)
    edges = [0, *sorted(file_boundaries), 150]
    file_indices = np.searchsorted(edges, np.arange(150), "right") - 1
    integers = rng.integers(0, 12, (len(column_specs), 150))
    columns = {"y": integers.sum(axis=0) + file_indices + rng.random(150)}
    alternative_types = {}
    for index, (arrow_type, make_value, alternatives) in enumerate(column_specs):
        is_null = (rng.random(len(edges)) < 0.3)[file_indices] & (file_indices > 0) | (rng.random(150) < 0.1)
        values = [
            None if is_missing else make_value(integer)
            for integer, is_missing in zip(integers[index].tolist(), is_null, strict=True)
        ]
        columns[f"x {index}"] = pa.array(values, arrow_type)
        alternative_types[f"x {index}"] = alternatives
    uniform_table = pa.table(columns)
    with tempfile.TemporaryDirectory() as directory:
        data_directory = Path(directory, "data")
        for index, (start, stop) in enumerate(pairwise(edges)):
            rows = uniform_table[start:stop]
            if index > 0:
                rows = apply_schema_drift(rows, alternative_types, rng)
            name = f"zip=0{index // 2}/{index}" if is_partitioned else str(index)
            writer_options = {"row_group_size": rng.integers(1, 99), "use_dictionary": rng.random() < 0.5}
            write_files(data_directory, {name: rows}, **writer_options)
        if is_partitioned:
            uniform_table = uniform_table.append_column("zip", pa.array([f"0{index // 2}" for index in file_indices]))
        options = TRAIN_OPTIONS | {"subsample": 0.8, "max_features": 0.7, "feature_sampling": "node"}
        model = dgbt.train(uniform_table, "y", **options)
        assert dgbt.train(data_directory, "y", **options).digest == model.digest
        dgbt.predict(model, data_directory, Path(directory, "out"), progress=False)
        assert np.array_equal(read_table(Path(directory, "out"))["prediction"], model.predict(uniform_table))


@pytest.mark.parametrize("order", ["x", "y"])
def test_sorted_files_train_as_well_as_shuffled_rows(tmp_path, order):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 300_000))
    rows = pa.table({"x": x, "z": z, "y": np.sin(3 * x) + z + rng.logistic(size=len(x)) / 4 > 0})
    shuffled, test_rows = rows[20_000:], rows[:20_000]
    ordered = shuffled.sort_by(order)
    write_files(tmp_path, {str(index): ordered.slice(index * 35_000, 35_000) for index in range(8)})
    models = [
        dgbt.train(data, "y", **TRAIN_OPTIONS | {"n_estimators": 10, "learning_rate": 0.5})
        for data in (shuffled, tmp_path)
    ]
    expected, actual = (dgbt.evaluate(model, test_rows, progress=False)["log_loss"] for model in models)
    assert actual == pytest.approx(expected, rel=0.01)
    assert actual < 0.3


def test_exclude_avoids_column_with_conflicting_types(tmp_path):
    rows = make_loans()
    write_files(tmp_path, {"a": rows[:300], "b": rows[300:].set_column(0, "count", rows["town"][300:])})
    with pytest.raises(dgbt.Error, match=r"'count' is int32 in .*/a, but string in .*/b.*exclude=\['count'\]"):
        dgbt.train(tmp_path, "y", **TRAIN_OPTIONS)
    options = TRAIN_OPTIONS | {"exclude": ["count"]}
    assert dgbt.train(tmp_path, "y", **options).digest == dgbt.train(rows, "y", **options).digest


@pytest.mark.skipif("DGBT_DATA" not in os.environ, reason="DGBT_DATA is not set to a directory of datasets")
def test_parquet_testing_columns_train_or_are_named_in_error(tmp_path):
    n_trained = 0
    for path in sorted(Path(os.environ["DGBT_DATA"], "parquet-testing").glob("*.parquet")):
        (tmp_path / "y=0.5").mkdir(exist_ok=True)
        link = tmp_path / "y=0.5" / path.name  # the Hive directory provides a target column
        link.symlink_to(path.resolve())
        with open_data(path) as dataset:
            names = dataset.schema.names if dataset.partitions else []
        for name in names:
            try:
                model = dgbt.train(link, "y", features=[name], **TRAIN_OPTIONS)
            except dgbt.Error as error:
                message = str(error)
            else:
                message = repr(name)
                n_trained += 1
                assert np.all(model.predict(link) == 0.5)
            assert repr(name) in message, path
    assert n_trained > 400
