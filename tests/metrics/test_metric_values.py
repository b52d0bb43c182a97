"""`evaluate` against scikit-learn."""

import numpy as np
import pytest
from scipy.special import huber
from sklearn import metrics

from dgbt.metrics.registry import list_reported_metrics
from dgbt.objectives.registry import create_objective
from tests.helpers.training import (
    CLASSIFICATION_PROBLEMS,
    PROBLEMS,
    REGRESSION_LOSSES,
    evaluate,
    get_loss_name,
    make_frame,
    train_model,
)


def make_split_frames(problem, is_weighted):
    """Return the training rows, the evaluation rows, their weights, and the option that names the weight column."""
    frame = make_frame(problem, 900, missing_fraction=0.1)
    if not is_weighted:
        return frame[:400], frame[400:], None, {}
    frame["w"] = np.random.default_rng(0).lognormal(size=900)
    return frame[:400], frame[400:], frame.w[400:], {"weight": "w"}


def assert_metrics_match(actual, expected):
    """Compare the metrics that have a reference value in `expected`."""
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_evaluate_returns_reported_metrics(problem):
    classification_metrics = {"log_loss", "misclassification_rate", "auc"}
    regression_metrics = {"rmse", "mae", "r2"}
    referenced_metrics = classification_metrics | regression_metrics | {"deviance"}
    if problem in CLASSIFICATION_PROBLEMS:
        expected = classification_metrics
    elif problem in ("squared_error", "absolute_error"):
        expected = regression_metrics
    else:
        expected = regression_metrics | {"deviance"}

    frame = make_frame(problem)
    model = train_model(frame, problem)
    names = list(evaluate(model, frame))
    assert names == list_reported_metrics(model.task, create_objective(get_loss_name(problem), classes=model.classes))
    assert referenced_metrics.intersection(names) == expected


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("loss", REGRESSION_LOSSES)
def test_regression_metrics_match_reference(loss, is_weighted):
    training, test_frame, weight, options = make_split_frames(loss, is_weighted)
    loss_options = {"quantile": {"alpha": 0.8}, "tweedie": {"power": 1.3}}.get(loss, {})
    model = train_model(training, loss, **options, **loss_options)
    y, predictions = test_frame.y, model.predict(test_frame)
    weight_argument = {"sample_weight": weight}

    expected = {
        "rmse": metrics.root_mean_squared_error(y, predictions, **weight_argument),
        "mae": metrics.mean_absolute_error(y, predictions, **weight_argument),
        "r2": metrics.r2_score(y, predictions, **weight_argument),
    }
    if power := {"poisson": 1, "gamma": 2, "tweedie": 1.3}.get(loss):
        expected["deviance"] = metrics.mean_tweedie_deviance(y, predictions, power=power, **weight_argument)
    if loss == "quantile":
        expected["deviance"] = metrics.mean_pinball_loss(y, predictions, alpha=0.8, **weight_argument)
    if loss == "huber":
        first_errors = np.abs(training.y - model.predict(training, 0))
        delta = np.quantile(first_errors, 0.9, method="inverted_cdf", weights=training.get("w"))
        expected["deviance"] = np.average(huber(delta, y - predictions), weights=weight)
    assert_metrics_match(evaluate(model, test_frame), expected)


@pytest.mark.parametrize("class_weight", [None, {1: 3.0}])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("problem", ["binary", "multiclass"])
def test_classification_metrics_match_reference(problem, is_weighted, class_weight):
    training, test_frame, weight, options = make_split_frames(problem, is_weighted)
    model = train_model(training, problem, class_weight=class_weight, **options)
    weight = np.where(test_frame.y == 1, 3.0 if class_weight else 1.0, 1.0) * (1 if weight is None else weight)
    probabilities = np.asarray(model.predict_proba(test_frame))
    weight_argument = {"sample_weight": weight}

    expected = {
        "log_loss": metrics.log_loss(test_frame.y, probabilities, **weight_argument),
        "misclassification_rate": metrics.zero_one_loss(test_frame.y, model.predict(test_frame), **weight_argument),
        "auc": metrics.roc_auc_score(
            test_frame.y,
            probabilities[:, 1] if problem == "binary" else probabilities,
            multi_class="ovr",
            **weight_argument,
        ),
    }
    assert_metrics_match(evaluate(model, test_frame), expected)


def test_undefined_metrics_are_nan():
    assert np.isnan(evaluate(train_model(make_frame("binary")), make_frame().assign(y=1))["auc"])
    assert np.isnan(evaluate(train_model(make_frame()), make_frame().assign(y=0.1))["r2"])


@pytest.mark.parametrize("shift", [1e3, 1e6])
def test_r2_is_accurate_for_shifted_targets(shift):
    model, test_frame = train_model(make_frame()), make_frame().assign(y=lambda frame: frame.y + shift)
    assert evaluate(model, test_frame)["r2"] == pytest.approx(
        metrics.r2_score(test_frame.y, model.predict(test_frame)), rel=1e-15 * shift**2
    )


def test_rows_with_missing_target_are_ignored():
    frame = make_frame()
    model = train_model(frame)
    assert evaluate(model, frame.assign(y=frame.y.mask(frame.index < 50))) == evaluate(model, frame[50:])
