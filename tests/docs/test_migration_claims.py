"""Check the equivalences that docs/reference/migrating.md states, by running XGBoost and LightGBM.

No fit uses L2 regularization. It can make a feature's best gain negative, and LightGBM then skips that feature in the
node's descendants, which would change its trees for a reason that these tests are not about.
"""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose

import dgbt

N_ROWS = 2000
N_ROUNDS = 20
TOLERANCE = 1e-5  # XGBoost computes scores in float32
MIN_MISMATCH = 0.1
POSITIVE_WEIGHT = 3


def make_dataset():
    """Return features with one bin for each value, a regression target, binary labels and offsets."""
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.integers(8, size=(N_ROWS, 4)).astype(float), columns=["a", "b", "c", "d"])
    signal = (features.a * features.b + features.c * features.d) / 16 + features.sum(axis=1) / 4
    values = signal + rng.normal(size=N_ROWS)
    labels = (rng.logistic(size=N_ROWS) < signal - 9).astype(int)
    return features, values, labels, rng.normal(1, 0.5, N_ROWS)


FEATURES, VALUES, LABELS, OFFSETS = make_dataset()


def fit_dgbt(y, offsets=None, **options):
    """Train dgbt and return its raw scores on the training rows."""
    data = FEATURES.assign(y=y)
    if offsets is not None:
        data["offset"] = offsets
        options["offset"] = "offset"
    tree_options = {"max_depth": 3, "min_samples_leaf": 1, "min_hessian_leaf": 1, "l2_regularization": 0}
    model = dgbt.train(data, "y", preset="plain", n_estimators=N_ROUNDS, progress=False, **tree_options, **options)
    return model.predict_raw(data).to_numpy()


def fit_xgboost(y, offsets=None, **parameters):
    """Train XGBoost with the settings of `fit_dgbt` and return its raw scores on the training rows."""
    matrix = xgboost.DMatrix(FEATURES, y, base_margin=offsets, nthread=1)
    booster = xgboost.train({"eta": 0.1, "max_depth": 3, "lambda": 0, "nthread": 1} | parameters, matrix, N_ROUNDS)
    return booster.predict(matrix, output_margin=True)


def fit_lightgbm(y, offsets=None, **parameters):
    """Train LightGBM with the settings of `fit_dgbt` and return its raw scores, offsets included."""
    defaults = {
        "learning_rate": 0.1,
        "max_depth": 3,
        "min_data_in_leaf": 0,
        "min_sum_hessian_in_leaf": 1,
        "lambda_l2": 0,
        "num_threads": 1,
        "verbose": -1,
    }
    booster = lightgbm.train(defaults | parameters, lightgbm.Dataset(FEATURES, y, init_score=offsets), N_ROUNDS)
    scores = booster.predict(FEATURES, raw_score=True)
    return scores if offsets is None else scores + offsets


def assert_scores_match(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=TOLERANCE)


def assert_scores_differ(first, second):
    assert np.abs(first - second).max() > MIN_MISMATCH


def test_unlisted_columns_interact_only_in_dgbt():
    scores = fit_dgbt(VALUES, interactions=[["a", "b"]])
    assert_scores_differ(scores, fit_xgboost(VALUES, interaction_constraints=[["a", "b"]]))
    assert_scores_differ(scores, fit_lightgbm(VALUES, interaction_constraints=[[0, 1]]))
    assert_scores_match(scores, fit_xgboost(VALUES, interaction_constraints=[["a", "b"], ["c", "d"]]))
    assert_scores_match(scores, fit_lightgbm(VALUES, interaction_constraints=[[0, 1], [2, 3]]))


def test_xgboost_uses_each_unlisted_column_alone():
    expected = fit_xgboost(VALUES, interaction_constraints=[["a", "b"]])
    assert_scores_match(fit_dgbt(VALUES, interactions=[["a", "b"], ["c"], ["d"]]), expected)


def test_lightgbm_ignores_unlisted_columns():
    expected = fit_lightgbm(VALUES, interaction_constraints=[[0, 1]])
    assert_scores_match(fit_dgbt(VALUES, interactions=[["a", "b"]], exclude=["c", "d"]), expected)


@pytest.mark.parametrize(
    ("fit_peer", "y", "objective"),
    [
        pytest.param(fit_xgboost, VALUES, "reg:squarederror", id="xgboost-regression"),
        pytest.param(fit_xgboost, LABELS, "binary:logistic", id="xgboost-classification"),
        pytest.param(fit_lightgbm, VALUES, "regression", id="lightgbm-regression"),
        pytest.param(fit_lightgbm, LABELS, "binary", id="lightgbm-classification"),
    ],
)
def test_offset_equals_base_margin_only_with_zero_init(fit_peer, y, objective):
    expected = fit_peer(y, OFFSETS, objective=objective)
    assert_scores_differ(fit_dgbt(y, OFFSETS), expected)
    assert_scores_match(fit_dgbt(y, OFFSETS, init="zero"), expected)


def fit_weighted_xgboost(**parameters):
    return fit_xgboost(LABELS, objective="binary:logistic", scale_pos_weight=POSITIVE_WEIGHT, **parameters)


def fit_weighted_lightgbm(**parameters):
    return fit_lightgbm(LABELS, objective="binary", scale_pos_weight=POSITIVE_WEIGHT, **parameters)


def fit_weighted_dgbt(initial_score):
    return fit_dgbt(LABELS, np.full(N_ROWS, initial_score), class_weight={1: POSITIVE_WEIGHT}, init="zero")


def test_class_weight_equals_scale_pos_weight_from_a_zero_score():
    scores = fit_dgbt(LABELS, class_weight={1: POSITIVE_WEIGHT}, init="zero")
    assert_scores_match(scores, fit_weighted_xgboost(base_score=0.5))
    assert_scores_match(scores, fit_weighted_lightgbm(boost_from_average=False))


def test_default_initial_scores_explain_the_scale_pos_weight_mismatch():
    odds = LABELS.mean() / (1 - LABELS.mean())
    weighted_odds = POSITIVE_WEIGHT * odds
    weighted_prior = weighted_odds / (1 + weighted_odds)
    scores = fit_dgbt(LABELS, class_weight={1: POSITIVE_WEIGHT})

    assert_scores_differ(scores, fit_weighted_xgboost())
    assert np.abs(scores - fit_weighted_lightgbm()).max() > 0.8  # the difference that the page quotes
    assert_scores_match(fit_weighted_dgbt(np.log(weighted_odds)), scores)
    assert_scores_match(fit_weighted_dgbt(4 * (weighted_prior - 0.5)), fit_weighted_xgboost())
    assert_scores_match(fit_weighted_dgbt(np.log(odds)), fit_weighted_lightgbm())
    assert_scores_match(scores, fit_weighted_xgboost(base_score=weighted_prior))


def test_is_unbalance_equals_the_class_count_ratio():
    ratio = (LABELS == 0).sum() / (LABELS == 1).sum()
    expected = fit_lightgbm(LABELS, objective="binary", is_unbalance=True, boost_from_average=False)
    assert_scores_match(fit_dgbt(LABELS, class_weight={1: ratio}, init="zero"), expected)
    assert_scores_match(fit_dgbt(LABELS, class_weight="balanced", init="zero"), expected)
