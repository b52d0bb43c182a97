"""Tests of the task, the classes, the weights and the dropping of unusable rows."""

import numpy as np
import pyarrow as pa
import pytest

import dgbt
from dgbt.data.labels import read_labeled_batch
from dgbt.preprocessing.training_data import serialize_summary
from tests.helpers.preprocessing import collect_rows, preprocess_table


def preprocess_target(target):
    """Return the `TrainingData` of `target` with an arbitrary feature, in two partitions."""
    return preprocess_table({"x": np.arange(len(target)), "y": target}, boundaries=[1])


@pytest.mark.parametrize(
    ("target", "expected_task"),
    [
        ([True, False], "classification"),
        ([0.0, 1.0], "classification"),
        (pa.array([3, 4]).dictionary_encode(), "classification"),
        ([0.5, 1.0], "regression"),
        (np.arange(21) * 7, "regression"),
        (np.arange(101), "regression"),
        (np.arange(5000), "regression"),
    ],
)
def test_task_is_inferred_from_target(target, expected_task):
    assert preprocess_target(target).task == expected_task


@pytest.mark.parametrize("target", [np.arange(20) * 7.0, np.arange(100) + 5])
def test_target_with_few_integers_is_ambiguous(target):
    with pytest.raises(dgbt.Error, match="ambiguous"):
        preprocess_target(target)


@pytest.mark.parametrize("boundaries", [[], [600]])
def test_too_many_classes_are_rejected(boundaries):
    with pytest.raises(dgbt.Error, match="more than 1,000 distinct values"):
        preprocess_table({"x": np.arange(1001), "y": [f"c{index}" for index in range(1001)]}, boundaries)


def test_row_and_class_weights_multiply_and_dropped_rows_are_counted():
    table = pa.table({"x": range(7), "w": [2, 3, 0, None, 5, 1, 1], "y": [1, 2, 9, None, 3, 1, 1]})
    data = preprocess_table(table, boundaries=[3], task="classification", weight="w", class_weight={"1": 10, "3": 0})
    assert data.schema.classes == (1, 2)
    assert data.class_counts == (3, 1)
    assert serialize_summary(data)["left_out"] == {"missing_target": 1, "zero_weight": 2}
    assert collect_rows(data, lambda batch: batch.weight).tolist() == [20, 3, 10, 10]

    evaluation_batch = read_labeled_batch(table, data.schema, "the table")
    assert evaluation_batch.weight.tolist() == [20, 3, 10, 10]
    assert evaluation_batch.columns[0].values.tolist() == [0, 1, 5, 6]


def test_balanced_class_weights_give_classes_equal_totals():
    data = preprocess_table({"x": range(10), "y": [0] * 8 + [1] * 2}, class_weight="balanced")
    assert collect_rows(data, lambda batch: batch.weight).tolist() == [0.625] * 8 + [2.5] * 2
