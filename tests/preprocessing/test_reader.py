"""Tests of the checks that `PartitionReader` makes after preprocessing."""

import numpy as np
import pyarrow as pa
import pytest

import dgbt
from tests.helpers.preprocessing import FakePartition, collect_rows, preprocess_column


def test_row_count_change_between_passes_is_detected():
    data = preprocess_column(np.arange(10))
    cached_partition = data.partitions[0].partition
    cached_partition._batches = [batch[:5] for batch in cached_partition._batches]
    with pytest.raises(dgbt.Error, match="partition 0 changed"):
        collect_rows(data, lambda batch: batch.target)


def test_scan_trusts_null_statistics_of_booleans_and_reader_verifies_them(monkeypatch):
    monkeypatch.setattr(FakePartition, "has_no_nulls", lambda partition, column: True)
    data = preprocess_column(pa.array([[True], None], pa.list_(pa.bool_(), 1)))
    assert not data.bins[0].may_be_missing
    with pytest.raises(dgbt.Error, match="'x' in partition 0 has nulls"):
        collect_rows(data, lambda batch: batch.target)
