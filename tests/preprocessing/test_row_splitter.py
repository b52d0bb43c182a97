"""Tests of the selection of validation rows, and of the split keys of training rows."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest

from tests.helpers.preprocessing import collect_rows, make_alternating_labels, preprocess_table


class SplitResult(NamedTuple):
    """The row indices of each role, and the split keys of the training rows."""

    train_indices: np.ndarray
    validation_indices: np.ndarray
    split_keys: np.ndarray


def split_rows(key_column, **options):
    """Preprocess a table in which `key_column` is named `k`, and return the row indices of each role."""
    n_rows = len(key_column)
    columns = {"row_index": np.arange(n_rows), "k": key_column, "y": make_alternating_labels(n_rows)}
    data = preprocess_table(columns, boundaries=[77], **options)
    train_indices = collect_rows(data, lambda batch: batch.columns[0].values)
    validation_indices = collect_rows(data, lambda batch: batch.columns[0].values, is_validation=True)
    assert len(train_indices) == data.n_train
    assert len(validation_indices) == data.n_validation
    return SplitResult(train_indices, validation_indices, collect_rows(data, lambda batch: batch.split_keys))


def test_random_split_depends_on_seed_and_has_uniform_split_keys():
    split = split_rows(np.zeros(10_000), test_fraction=0.3)
    reseeded_split = split_rows(np.zeros(10_000), test_fraction=0.3, seed=1)
    key_counts, _ = np.histogram(split.split_keys, 5, (0, 1))
    assert len(split.validation_indices) == pytest.approx(3000, abs=150)
    assert key_counts == pytest.approx([1400] * 5, abs=120)
    assert set(split.validation_indices) != set(reseeded_split.validation_indices)


@pytest.mark.parametrize(("n_groups", "test_fraction"), [(2, 0.01), (10, 0.3), (20_000, 0.3)])
def test_rows_of_one_group_have_same_role_and_split_key(n_groups, test_fraction):
    groups = np.arange(40_000) % n_groups
    group_names = pa.array(groups, mask=groups == 0).cast(pa.string())
    split = split_rows(group_names, test_fraction=test_fraction, test_group="k")
    train_groups = groups[split.train_indices]
    validation_groups = groups[split.validation_indices]
    assert set(train_groups).isdisjoint(validation_groups)
    assert len(set(validation_groups)) == pytest.approx(max(test_fraction * n_groups, 1), rel=0.05)
    assert len(set(zip(train_groups, split.split_keys, strict=True))) == len(set(train_groups))


@pytest.mark.parametrize(("n_rows", "tolerance"), [(1000, 0), (200_000, 1000)])
def test_latest_rows_are_validation_rows_in_any_row_order(n_rows, tolerance):
    times = np.random.default_rng(0).permutation(n_rows)
    split = split_rows(pa.array(times, pa.timestamp("s")), test_fraction=0.2, test_latest="k")
    train_times = times[split.train_indices]
    assert train_times.max() < times[split.validation_indices].min()
    assert len(split.validation_indices) == pytest.approx(n_rows / 5, abs=tolerance)
    assert split.split_keys == pytest.approx(train_times / len(train_times), abs=0.01)
