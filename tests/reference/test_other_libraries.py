"""Raw scores against scikit-learn and XGBoost, on data with so few distinct values that binning loses nothing."""

import numpy as np
import pytest
import xgboost
from sklearn import ensemble

from tests.helpers.training import make_frame, predict_raw, train_model


def predict_sklearn_scores(estimator, x):
    return estimator.decision_function(x) if hasattr(estimator, "decision_function") else estimator.predict(x)


def train_weighted_model(frame, problem, weights, **options):
    """Train with `weights` as the row weights, or without any if it is None."""
    if weights is None:
        return train_model(frame, problem, **options)
    return train_model(frame.assign(w=weights), problem, weight="w", **options)


def assert_scores_match(model, frame, expected):
    np.testing.assert_allclose(predict_raw(model, frame), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("problem", ["squared_error", "binary", "poisson", "gamma"])
@pytest.mark.parametrize("max_leaves", [None, 9])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_scores_match_sklearn_hist_gradient_boosting(problem, max_leaves, is_weighted):
    frame = make_frame(problem, 1500, missing_fraction=0.1, n_values=20)
    x = frame.drop(columns="y")
    weights = np.random.default_rng(0).integers(1, 9, len(frame)) / 4 if is_weighted else None
    common_options = {"max_depth": 4, "min_samples_leaf": 20, "l2_regularization": 1.0}
    sklearn_options = common_options | {"max_iter": 15, "max_leaf_nodes": max_leaves, "early_stopping": False}
    if problem == "binary":
        estimator = ensemble.HistGradientBoostingClassifier(**sklearn_options)
    else:
        estimator = ensemble.HistGradientBoostingRegressor(loss=problem, **sklearn_options)
    expected = predict_sklearn_scores(estimator.fit(x, frame.y, sample_weight=weights), x)

    model = train_weighted_model(frame, problem, weights, n_estimators=15, max_leaves=max_leaves, **common_options)

    assert_scores_match(model, x, np.log(expected) if problem in ("poisson", "gamma") else expected)


@pytest.mark.parametrize("problem", ["squared_error", "absolute_error", "huber", "quantile", "binary", "multiclass"])
@pytest.mark.parametrize(("max_depth", "max_leaves"), [(3, None), (None, 6)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_scores_match_sklearn_gradient_boosting(problem, max_depth, max_leaves, is_weighted):
    frame = make_frame(problem, 1001, seed=3)
    x = frame.drop(columns="y")
    weights = np.random.default_rng(0).uniform(0.5, 3, len(frame)) if is_weighted else None
    is_classification = problem in ("binary", "multiclass")
    common_options = {"n_estimators": 12, "max_depth": max_depth, "min_samples_leaf": 10}
    if problem in ("huber", "quantile"):
        common_options["alpha"] = 0.8
    if is_classification or (is_weighted and problem != "squared_error"):
        common_options["init"] = "zero"  # scikit-learn does not interpolate the weighted quantile of its baseline
    sklearn_options = common_options | {"max_leaf_nodes": max_leaves, "random_state": 0}
    if is_classification:
        estimator = ensemble.GradientBoostingClassifier(**sklearn_options)
    else:
        estimator = ensemble.GradientBoostingRegressor(loss=problem, **sklearn_options)
    expected = predict_sklearn_scores(estimator.fit(x, frame.y, sample_weight=weights), x)

    model = train_weighted_model(frame, problem, weights, preset="knime", max_leaves=max_leaves, **common_options)

    assert_scores_match(model, x, expected)


@pytest.mark.parametrize(
    ("problem", "objective"), [("squared_error", "reg:squarederror"), ("binary", "binary:logistic")]
)
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_scores_match_xgboost_with_nominal_feature(problem, objective, missing_fraction):
    frame = make_frame(problem, 4000, n_levels=11, missing_fraction=missing_fraction)
    frame = frame.fillna({"kind": "none"})  # with nulls in a nominal feature, XGBoost can miss the best split
    x = frame.drop(columns="y").astype({"kind": "category"})
    matrix = xgboost.DMatrix(x, frame.y, enable_categorical=True, base_margin=np.zeros(len(frame)), nthread=1)
    xgboost_options = {
        "objective": objective,
        "eta": 0.1,
        "max_depth": 3,
        "reg_lambda": 0,
        "min_child_weight": 0,
        "max_cat_to_onehot": 1,
        "max_cat_threshold": 1000,
        "nthread": 1,
    }
    expected = xgboost.train(xgboost_options, matrix, num_boost_round=8).predict(matrix, output_margin=True)

    model = train_model(
        frame, problem, n_estimators=8, max_depth=3, l2_regularization=0, min_samples_leaf=1, init="zero"
    )

    assert model.importance("split")["kind"] > 5
    assert_scores_match(model, frame, expected)


def test_scores_match_xgboost_with_l1_and_min_hessian():
    frame = make_frame("binary", 2000, missing_fraction=0.1)
    matrix = xgboost.DMatrix(frame.drop(columns="y"), frame.y, base_margin=np.zeros(len(frame)), nthread=1)
    xgboost_options = {
        "objective": "binary:logistic",
        "eta": 0.1,
        "max_depth": 4,
        "reg_alpha": 0.7,
        "reg_lambda": 2,
        "min_child_weight": 6.1,
        "nthread": 1,
    }
    expected = xgboost.train(xgboost_options, matrix, num_boost_round=8).predict(matrix, output_margin=True)

    regularization = {"l1_regularization": 0.7, "l2_regularization": 2, "min_hessian_leaf": 6.1}
    model = train_model(frame, n_estimators=8, max_depth=4, min_samples_leaf=1, init="zero", **regularization)

    assert_scores_match(model, frame, expected)
