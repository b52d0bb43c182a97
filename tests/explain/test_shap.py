"""SHAP values equal the Shapley values by definition, and sum to the raw score."""

from itertools import combinations
from math import factorial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from tests.explain.reference import SMALL_INPUTS, compute_expected_score
from tests.helpers.random_models import make_random_model, make_random_table

TREE_OPTIONS = [{}, {"multiway": True}, {"surrogates": True}, {"depth": 0}, {"depth": 7, "leaf_probability": 0.3}]


def compute_shapley_values(model, row):
    """Return each feature's Shapley value and then the base value, by enumerating all coalitions."""
    n_features = len(model.feature_names)
    scores = {
        frozenset(coalition): compute_expected_score(model, row, coalition)
        for size in range(n_features + 1)
        for coalition in combinations(range(n_features), size)
    }
    values = np.zeros(n_features)
    for coalition, score in scores.items():
        for feature in set(range(n_features)) - coalition:
            weight = factorial(len(coalition)) * factorial(n_features - 1 - len(coalition)) / factorial(n_features)
            values[feature] += weight * (scores[coalition | {feature}] - score)
    return [*values, scores[frozenset()]]


@pytest.mark.parametrize("tree_options", TREE_OPTIONS, ids=str)
def test_shap_values_equal_shapley_values(tree_options):
    model = make_random_model(3, inputs=SMALL_INPUTS, n_rounds=2, **tree_options)
    table = make_random_table(8, inputs=SMALL_INPUTS)
    for row, values in zip(table.to_pylist(), model.shap_values(table), strict=True):
        assert values == pytest.approx(compute_shapley_values(model, row), abs=1e-12)


def test_shap_values_sum_to_raw_score_for_each_class_and_batch():
    model = make_random_model(
        classes=("a", "b", "c"), offset="exposure", depth=9, n_rounds=2, multiway=True, surrogates=True
    )
    model.all_trees[0].nodes["n_rows"][1:4] = 0
    frame = make_random_table(700).to_pandas(types_mapper=pd.ArrowDtype)
    values, raw = model.shap_values(frame), model.predict_raw(frame)
    for label in model.classes:
        assert values[label].columns.tolist() == [*model.feature_names, "base_value"]
        assert np.allclose(values[label].sum(axis=1), raw[label], rtol=0, atol=1e-12)
    assert values[333:334].equals(model.shap_values(frame[333:334]))
    assert values.equals(model.shap_values(dd.from_pandas(frame, npartitions=2)).compute())
    assert model.shap_values(frame[:0]).shape == (0, values.shape[1])
    assert np.allclose(model.shap_values(frame, n_rounds=0)["a"].sum(axis=1), model.predict_raw(frame, 0)["a"])
