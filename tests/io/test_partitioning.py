"""Tests of partition and batch sizes, and of the memory that reading a row group takes."""

import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgbt.io import partitioning, row_group_reader
from dgbt.io.partitioning import BATCH_BYTES, plan_partitions
from tests.helpers.parquet import collect_table, open_data, write_files


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(0, 100) | st.integers(0, 10**7), max_size=30), st.integers(0, 64))
def test_partitions_cover_each_row_once_in_order(sizes, parallelism):
    covered_rows = [0] * len(sizes)
    ranges = [row_range for partition in plan_partitions(sizes, parallelism) for row_range in partition]
    for chunk_index, start, stop in ranges:
        assert covered_rows[chunk_index] == start < stop
        covered_rows[chunk_index] = stop
    assert covered_rows == sizes
    assert ranges == sorted(ranges)


@pytest.mark.parametrize("sizes", [[100] * 10_000, [2**20] * 40, [10**8]])
def test_partitions_are_balanced_for_any_chunk_sizes(sizes):
    row_counts = [sum(stop - start for _, start, stop in partition) for partition in plan_partitions(sizes, 4)]
    assert 4 <= len(row_counts) <= 50
    assert max(row_counts) <= 1.1 * min(row_counts)


def test_split_row_group_yields_each_row_once(tmp_path):
    write_files(tmp_path, {"a": {"x": np.arange(600_001)}}, row_group_size=10**6)
    with open_data(tmp_path, threads=2) as dataset:
        assert len(dataset.partitions) == 2
        assert np.array_equal(collect_table(dataset)["x"], np.arange(600_001))


def test_small_files_are_combined_into_one_partition_and_batch(tmp_path):
    write_files(tmp_path, {f"{index:02}": {"x": [index], "t": [str(index)]} for index in range(40)})
    with open_data(tmp_path) as dataset:
        (partition,) = pickle.loads(pickle.dumps(dataset.partitions))
        (batch,) = partition.read(["t", "x"])
        assert batch.to_pydict() == {"t": list(map(str, range(40))), "x": list(range(40))}
        assert list(partition.split_by_file()) == [file["path"] for file in dataset.files]


@pytest.mark.parametrize("column", ["vector", "id"])
def test_large_row_group_is_read_in_bounded_memory(tmp_path, column):
    n_rows = 150_000
    if column == "vector":
        values = pa.FixedSizeListArray.from_arrays(np.zeros(n_rows * 100), 100)
    else:
        values = pa.array([f"{row:0800}" for row in range(n_rows)])
    write_files(tmp_path, {"a": {column: values}})
    del values
    baseline_bytes = pa.total_allocated_bytes()
    with open_data(tmp_path, threads=1) as dataset:
        sizes = [
            (batch.nbytes, pa.total_allocated_bytes() - baseline_bytes)
            for batch in dataset.partitions[0].read([column])
        ]
    assert sum(size for size, _ in sizes) > 7 * BATCH_BYTES
    assert all(size < 1.3 * BATCH_BYTES and allocated < 5 * BATCH_BYTES for size, allocated in sizes)


@pytest.mark.parametrize("max_buffered_bytes", [1 << 20, 4 << 20], ids=["spilled", "in memory"])
def test_wide_row_group_is_decoded_in_column_groups(tmp_path, monkeypatch, max_buffered_bytes):
    monkeypatch.setattr(row_group_reader, "_MAX_BUFFERED_BYTES", max_buffered_bytes)
    monkeypatch.setattr(row_group_reader, "_DECODER_BYTES_PER_GROUP", 100_000)
    monkeypatch.setattr(partitioning, "BATCH_BYTES", 100_000)
    columns = {f"x{index}": np.random.default_rng(index).random(5000) for index in range(80)}
    rows = pa.table(columns | {"t": ["a", "b"] * 2500, "s": [{"a": 1, "b": 2}] * 5000})
    write_files(tmp_path, {"k=1/a": rows})
    baseline_bytes = pa.total_allocated_bytes()
    with open_data(tmp_path) as dataset:
        batches = dataset.partitions[0].read(dataset.schema.names)
        next(batches)
        assert pa.total_allocated_bytes() - baseline_bytes < max_buffered_bytes
        assert collect_table(dataset) == rows.flatten().append_column("k", pa.repeat(1, 5000))


def test_unfiltered_parquet_read_imports_neither_pandas_nor_dask(tmp_path):
    script = (
        "import sys; from tests.helpers.parquet import collect_table, open_data\n"
        "with open_data(sys.argv[1]) as dataset: collect_table(dataset)\n"
        "print({'pandas', 'dask', 'pyarrow.dataset'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, write_files(tmp_path, {"a": {"x": [1], "t": ["a"]}})]
    assert subprocess.check_output(command, env={"PYTHONPATH": ":".join(sys.path)}, text=True) == "set()\n"
