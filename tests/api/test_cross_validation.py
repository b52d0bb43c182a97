"""Cross-validation, and repeated fits on a prepared dataset."""

import numpy as np
import pandas as pd
import pytest

import dgbt
from dgbt.errors import OptionError
from tests.helpers.training import evaluate, make_frame, train_model

FAST_OPTIONS = {"preset": "plain", "n_estimators": 5, "progress": False}


def cross_validate(frame, **options):
    return dgbt.cross_validate(frame, "y", **FAST_OPTIONS | options)


@pytest.mark.parametrize("problem", ["squared_error", "quantile", "poisson", "multiclass"])
def test_group_fold_equals_fit_on_other_groups(problem):
    frame = make_frame(problem, 600, missing_fraction=0.1, n_levels=4).assign(
        shop=np.repeat(list("abc"), [150, 200, 250]), w=np.arange(600) % 3 + 1
    )
    options = {"loss": "log_loss" if problem == "multiclass" else problem, "weight": "w", "max_depth": 2}

    folds = cross_validate(frame, folds=3, test_group="shop", **options).set_index("n_test")

    for _, validation_rows in frame.groupby("shop"):
        training_rows = frame.drop(index=validation_rows.index, columns="shop")
        expected = evaluate(train_model(training_rows, **options), validation_rows)
        assert folds.loc[len(validation_rows), list(expected)].to_dict() == pytest.approx(expected)


def test_chronological_folds_train_only_on_previous_periods():
    frame = make_frame(n_rows=800).assign(day=np.random.default_rng(0).permutation(800) // 100)
    options = {"loss": "huber", "exclude": ["day"], "max_depth": 2}

    folds = cross_validate(frame, folds=3, test_latest="day", **options)

    assert folds.n_train.tolist() == [200, 400, 600]
    for fold, first_day in zip(folds.itertuples(), (2, 4, 6), strict=True):
        model = train_model(frame[frame.day < first_day], **options)
        assert fold.mae == pytest.approx(evaluate(model, frame[frame.day.between(first_day, first_day + 1)])["mae"])


def test_random_folds_validate_each_row_once_without_leakage():
    noise = pd.DataFrame({"x": np.arange(250), "y": np.random.default_rng(0).normal(size=250)})
    overfitting_options = {"max_depth": None, "min_samples_leaf": 1, "learning_rate": 1, "l2_regularization": 0}

    folds = cross_validate(noise, **overfitting_options)

    assert folds.fold.tolist() == [1, 2, 3, 4, 5]
    assert folds.n_test.sum() == 250
    assert (folds.n_train + folds.n_test == 250).all()
    assert (folds.r2 < 0).all()
    assert folds.equals(cross_validate(noise, **overfitting_options))
    assert not folds.equals(cross_validate(noise, seed=1, **overfitting_options))


def test_class_absent_from_fold_gives_finite_loss():
    frame = make_frame("multiclass").assign(y=lambda frame: frame.y.mask(frame.index == 0, 3))
    assert np.isfinite(cross_validate(frame, folds=3, task="classification").log_loss).all()


def test_folds_override_test_fraction_of_preset():
    assert cross_validate(make_frame(), preset="statistica", folds=np.int64(2)).n_test.sum() == 300


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds=1"),
        ({"folds": 2.5}, "folds=2.5"),
        ({"test_fraction": 0.2}, "test_fraction"),
        ({"valid": "other.parquet"}, "valid"),
        ({"folds": 4, "test_group": "kind"}, "fewer folds"),
    ],
)
def test_invalid_folds_raise(options, message):
    with pytest.raises(dgbt.Error, match=message):
        cross_validate(make_frame(n_levels=3), **options)


@pytest.mark.parametrize("dataset_options", [{}, {"test_fraction": 0.25, "max_bins": 5}], ids=str)
def test_prepared_fit_equals_train(dataset_options):
    frame = make_frame("poisson", missing_fraction=0.1, n_levels=4)
    variants = [
        {"subsample": 0.5},
        {"loss": "poisson", "bootstrap": True},
        {"loss": "huber", "missing": "surrogate", "callbacks": [lambda row: row["round"] == 2]},
        {"row_sampling": "gradient", "subsample": 0.4, "max_leaves": 3},
        {},
    ]
    with dgbt.prepare(frame, "y", task="regression", **FAST_OPTIONS, **dataset_options) as prepared:
        for options in variants:
            expected = train_model(frame, task="regression", **FAST_OPTIONS, **dataset_options, **options)
            assert prepared.train(**options).digest == expected.digest


def test_prepared_dataset_remains_usable_after_folds_and_errors():
    frame = make_frame()
    with dgbt.prepare(frame, "y", **FAST_OPTIONS) as prepared:
        assert prepared.cross_validate(3, max_depth=2).equals(cross_validate(frame, folds=3, max_depth=2))
        for invalid_options in (
            {"max_bins": 9},
            {"weight": "c"},
            {"loss": "gamma"},
            {"monotone": {"d": 1}},
            {"task": "classification"},
        ):
            with pytest.raises(dgbt.Error, match=next(iter(invalid_options))):
                prepared.train(**invalid_options)
        assert prepared.train().digest == train_model(frame, **FAST_OPTIONS).digest


@pytest.mark.parametrize("method_name", ["train", "cross_validate"])
@pytest.mark.parametrize(("problem", "loss"), [("binary", "squared_error"), ("squared_error", "log_loss")])
def test_prepared_dataset_rejects_loss_of_other_task(problem, loss, method_name):
    with (
        dgbt.prepare(make_frame(problem), "y", **FAST_OPTIONS) as prepared,
        pytest.raises(OptionError, match=f"loss='{loss}' is for .*, but the task is"),
    ):
        getattr(prepared, method_name)(loss=loss)


def test_closed_prepared_dataset_raises():
    with dgbt.prepare(make_frame(), "y", **FAST_OPTIONS) as prepared:
        prepared.train()
    with pytest.raises(dgbt.Error, match="with"):
        prepared.train()
