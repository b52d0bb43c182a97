"""Validation rows, the best round, and the conditions that end a fit."""

import numpy as np
import pandas as pd
import pytest

import dgbt
from tests.helpers.training import make_frame, predict_raw, train_model

OVERFITTING_OPTIONS = {"learning_rate": 0.5, "min_samples_leaf": 1, "test_fraction": 0.3}


def test_validation_rows_do_not_affect_trees():
    frame = make_frame(missing_fraction=0.1, n_levels=3, n_values=40)
    validation = make_frame(n_rows=100, seed=1, n_levels=7, n_values=90).assign(y=lambda rows: rows.y * 1e3)
    options = {"loss": "huber", "max_bins": 8, "subsample": 0.7}
    training = frame.assign(role="train")
    combined = pd.concat([training[:99], validation.assign(role="test"), training[99:]])
    valid_option_model = train_model(frame, valid=validation, **options)
    sample_column_model = train_model(combined, sample_column="role", analysis_code="train", **options)

    assert valid_option_model.digest == sample_column_model.digest
    assert valid_option_model.history.test_mae.equals(sample_column_model.history.test_mae)
    assert valid_option_model.trees().equals(train_model(frame, **options).trees())


def test_prediction_defaults_to_best_round():
    frame = make_frame()
    model = train_model(frame, n_estimators=20, **OVERFITTING_OPTIONS)
    assert model.best_round == model.history.test_rmse.argmin() + 1 < model.n_rounds == 20
    assert (predict_raw(model, frame) == predict_raw(model, frame, model.best_round)).all()
    assert train_model(frame).best_round == 5


def test_best_round_is_earliest_of_ties():
    frame = make_frame().assign(y=lambda frame: frame.c > 5)
    model = train_model(frame, valid=frame, metric="auc")
    assert model.history.test_auc.tolist() == [1.0] * 5
    assert model.best_round == 1


@pytest.mark.parametrize("metric", ["rmse", "r2"])
def test_early_stopping_ends_after_rounds_without_improvement(metric):
    model = train_model(make_frame(), n_estimators=99, early_stopping=4, metric=metric, **OVERFITTING_OPTIONS)
    assert 1 < model.best_round == model.n_rounds - 4
    expected = train_model(make_frame(), n_estimators=model.n_rounds, metric=metric, **OVERFITTING_OPTIONS)
    assert model.digest == expected.digest
    assert "4 rounds without improvement" in model.describe()


def test_time_limit_returns_completed_rounds():
    model = train_model(make_frame(), n_estimators=99, time_limit=1e-9)
    assert model.digest == train_model(make_frame(), n_estimators=1).digest
    assert "time limit" in model.describe()
    assert train_model(make_frame(), time_limit=1e6).n_rounds == 5


@pytest.mark.parametrize("boolean_type", [bool, np.bool_])
def test_callbacks_receive_history_and_can_stop_training(boolean_type):
    history_rows = []
    model = train_model(
        make_frame(), test_fraction=0.2, callbacks=[lambda row: boolean_type(row["round"] == 3), history_rows.append]
    )
    assert model.n_rounds == 3
    assert history_rows == model.history.to_dict("records")


def test_callback_error_propagates():
    with pytest.raises(ZeroDivisionError):
        train_model(make_frame(), callbacks=[lambda row: 1 / 0])


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
def test_divergence_raises_error(loss):
    with pytest.raises(dgbt.Error, match="learning_rate"):
        train_model(make_frame(), loss=loss, learning_rate=1e30, n_estimators=30)
