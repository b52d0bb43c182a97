"""Tests of the levels of nominal features, and of the frequency sketch that counts them."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from dgbt.preprocessing import frequency_sketch, levels
from dgbt.preprocessing.frequency_sketch import FrequencySketch
from dgbt.preprocessing.training_data import serialize_summary
from tests.helpers.preprocessing import collect_rows, preprocess_column


def test_rare_levels_are_pooled_and_reported():
    data = preprocess_column(["b"] * 3 + ["a"] * 2 + ["c", None], min_level_rows=2)
    assert data.schema.inputs[0].levels == ("a", "b")
    assert collect_rows(data, lambda batch: batch.columns[0].values).tolist() == [1, 1, 1, 0, 0, -1, -1]
    assert serialize_summary(data)["notes"] == ["Column 'x': pooled levels with fewer than 2 rows. Rows affected: 1."]


@pytest.mark.parametrize(
    ("n_unique_rows", "n_common_rows", "expected_n_levels"), [(99, 2, 100), (200, 200, 201), (200, 199, 1)]
)
def test_unique_values_are_pooled_only_in_identifier_column(n_unique_rows, n_common_rows, expected_n_levels):
    data = preprocess_column([f"id{index}" for index in range(n_unique_rows)] + ["common"] * n_common_rows)
    assert len(data.schema.inputs[0].levels) == expected_n_levels


def test_most_frequent_levels_are_selected_under_any_partitioning():
    values = pa.array(np.random.default_rng(0).integers(0, 20_000, 100_000)).cast(pa.string())
    data = preprocess_column(values)
    partitioned_data = preprocess_column(values.dictionary_encode(), boundaries=[11, 60_000], batch_rows=30_000)
    assert data.schema == partitioned_data.schema
    assert serialize_summary(data) == serialize_summary(partitioned_data)

    counts = Counter(values.to_pylist())
    selected_levels = set(data.schema.inputs[0].levels)
    pooled_levels = counts.keys() - selected_levels
    assert len(selected_levels) == 16_384
    assert min(counts[level] for level in selected_levels) >= max(counts[level] for level in pooled_levels)
    assert "16,384 most frequent" in serialize_summary(data)["notes"][0]


@pytest.mark.parametrize("prefix", ["", "long" * 100], ids=["short", "long"])
def test_levels_are_recounted_exactly_if_sketch_overflows(monkeypatch, prefix):
    for module in (frequency_sketch, levels):
        monkeypatch.setattr(module, "MAX_COUNTED_LEVELS", 128)
    values = [f"{prefix}{number}" for number in np.random.default_rng(0).zipf(1.3, 6400)]
    expected_levels = tuple(sorted(level for level, count in Counter(values).items() if count > 100))

    unpartitioned_data = preprocess_column(values)
    partitioned_data = preprocess_column(values, boundaries=[5, 900, 4000], batch_rows=97)
    sorted_data = preprocess_column(sorted(values), boundaries=[3000], batch_rows=500)

    for data in (unpartitioned_data, partitioned_data, sorted_data):
        assert data.schema.inputs[0].levels == expected_levels
    assert serialize_summary(unpartitioned_data) == serialize_summary(partitioned_data)


def test_frequency_sketch_size_is_bounded():
    sketch = FrequencySketch()
    for first_id in range(0, 1_000_000, 50_000):
        sketch.add_counts(np.arange(first_id, first_id + 50_000), np.ones(50_000, np.int64))
        assert len(sketch.ids) <= 131_072
    assert sketch.n_rows == 1_000_000
    assert not sketch.is_exact
