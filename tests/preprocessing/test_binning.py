"""Tests of the bin edges of ordered features."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgbt.data.bin_edges import compute_bin_edges
from dgbt.data.sort_keys import from_sort_keys
from dgbt.preprocessing import binning
from tests.helpers.preprocessing import make_alternating_labels, preprocess_column, preprocess_table


@pytest.fixture
def small_sample(monkeypatch):
    """Compute the bin edges from a sample of about 2,000 rows."""
    monkeypatch.setattr(binning, "_DEFAULT_SAMPLE_ROWS", 2000)


def get_edges(data, feature=0):
    """Return the bin edges of a feature of the only input, in its storage type."""
    (column,) = data.schema.inputs
    return from_sort_keys(data.bins[feature].edges, column.storage)


def compute_bin_indices(values):
    """Return the bin index of each of `values`, under the edges that are fitted to them."""
    return np.searchsorted(get_edges(preprocess_column(values)), values)


@pytest.mark.parametrize("dtype", ["float32", "int16", "uint64"])
def test_few_distinct_values_get_one_bin_each_even_if_not_sampled(small_sample, dtype):
    values = np.zeros(100_000, dtype)
    values[np.arange(1, 255) * 391] = np.arange(1, 255)
    data = preprocess_column(values, boundaries=[30_000, 70_000], batch_rows=7000)
    assert get_edges(data).tolist() == list(range(254))


def test_guard_edges_separate_dominant_value_from_rare_neighbors(small_sample):
    values = np.full(400_000, 5.0)
    values[:300] = np.linspace(4, 6, 300)
    bin_indices = compute_bin_indices(values)
    assert set(values[bin_indices == bin_indices[-1]]) == {5.0}


def test_dominant_value_uses_only_one_bin():
    values = np.concatenate([np.zeros(90_000), np.random.default_rng(0).normal(size=10_000)])
    bin_indices = compute_bin_indices(values)
    bin_counts = np.bincount(bin_indices)
    assert bin_counts[bin_indices[0]] == 90_000
    assert len(bin_counts) >= 253
    assert np.sort(bin_counts)[-2] <= 41


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(st.integers(1, 3) | st.integers(1, 500), min_size=1, max_size=80), st.integers(2, 40), st.booleans())
def test_edges_ascend_and_respect_max_bins(counts, max_bins, is_sampled):
    sorted_values = np.repeat(np.arange(len(counts)), counts)
    edges = compute_bin_edges(sorted_values, max_bins, is_sampled)
    assert (np.diff(edges) > 0).all()
    assert min(len(counts) - 1, 1) <= len(edges) < max_bins
    if len(counts) <= max_bins and not is_sampled:
        assert edges.tolist() == list(range(len(counts) - 1))


def test_sample_covers_all_partitions_of_sorted_data(small_sample):
    data = preprocess_column(np.arange(100_000.0), boundaries=[10_000, 50_000], max_bins=10)
    assert get_edges(data) / 100_000 == pytest.approx(np.arange(1, 10) / 10, abs=0.04)


def test_infinities_are_values_and_signed_zeros_are_equal():
    data = preprocess_column([np.inf, -np.inf, 0.0, -0.0, np.nan, None])
    assert get_edges(data).tolist() == [-np.inf, 0]
    assert data.bins[0].may_be_missing
    assert data.column_summaries[0].n_missing == 2


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int32"])
def test_vector_entries_are_binned_like_separate_columns(small_sample, dtype):
    rng = np.random.default_rng(0)
    matrix = np.column_stack([rng.integers(0, n_values, 9000) for n_values in (1, 2, 9, 200)]).astype(dtype)
    matrix[8000, 1] = 7
    is_null = (rng.random(matrix.shape) < 0.1) & [False, False, True, True]
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel(), mask=is_null.ravel()), 4)
    columns = {f"x{entry}": pa.array(matrix[:, entry], mask=is_null[:, entry]) for entry in range(4)}

    vector_data = preprocess_column(vectors, boundaries=[100, 4000], batch_rows=700, max_bins=20)
    column_data = preprocess_table(columns | {"y": make_alternating_labels(9000)}, max_bins=20)

    for vector_bins, column_bins in zip(vector_data.bins, column_data.bins, strict=True):
        assert vector_bins.edges.tolist() == column_bins.edges.tolist()
        assert vector_bins.may_be_missing == column_bins.may_be_missing
    assert get_edges(vector_data, feature=1).tolist() == [0, 1]
