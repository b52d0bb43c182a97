"""The automatic choices that apply without a preset."""

import logging

import numpy as np
import pandas as pd
import pytest

import dgbt


def make_noisy_frame(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 6)).round(1), columns=list("abcdef"))
    frame["kind"] = rng.choice(list("pqrs"), n_rows)
    return frame.assign(y=np.sin(2 * frame["a"]) + frame["b"] * (frame["kind"] == "p") + rng.normal(size=n_rows))


def train_without_preset(frame, **options):
    return dgbt.train(frame, "y", progress=False, **options)


@pytest.fixture(scope="module")
def model():
    return train_without_preset(make_noisy_frame(800))


def test_defaults_outperform_plain_preset_on_small_noisy_data(model):
    test_frame = make_noisy_frame(20_000, seed=1)
    plain_model = dgbt.train(make_noisy_frame(800), "y", preset="plain", progress=False)
    assert dgbt.evaluate(model, test_frame)["rmse"] < dgbt.evaluate(plain_model, test_frame)["rmse"]


def test_small_data_is_refitted_on_all_rows_at_lower_rate(model):
    search = model.summary["search"]
    assert model.options["learning_rate"] < search["learning_rate"]
    assert model.best_round == model.n_rounds == model.options["n_estimators"] > search["best_round"]
    rmse_on_all_rows = dgbt.evaluate(model, make_noisy_frame(800))["rmse"]
    assert model.history["train_rmse"].iloc[-1] == pytest.approx(rmse_on_all_rows, rel=1e-12)


def test_stored_options_reproduce_model(model):
    assert train_without_preset(make_noisy_frame(800), **model.options).digest == model.digest


def test_automatic_options_are_stored_and_described(model):
    assert {"n_estimators", "learning_rate", "max_features", "subsample"} <= model.summary["automatic"].keys()
    for name, value in model.summary["automatic"].items():
        assert model.options[name] == value
        assert name in model.describe()


def test_explicit_option_overrides_only_its_own_choice(model):
    explicit = train_without_preset(make_noisy_frame(800), n_estimators=7, max_depth=2)
    assert (explicit.n_rounds, explicit.best_round, explicit.trees()["depth"].max()) == (7, 7, 2)
    assert "max_depth" not in explicit.summary["automatic"]
    assert explicit.options["max_features"] == model.options["max_features"] < 7


def test_explicit_learning_rate_applies_to_refit():
    assert train_without_preset(make_noisy_frame(400), learning_rate=0.3).options["learning_rate"] == 0.3


def test_explicit_early_stopping_does_not_disable_refit():
    model = train_without_preset(make_noisy_frame(400), early_stopping=5)
    assert len(model.summary["search"]["history"]) == model.summary["search"]["best_round"] + 5
    rmse_on_all_rows = dgbt.evaluate(model, make_noisy_frame(400))["rmse"]
    assert model.history["train_rmse"].iloc[-1] == pytest.approx(rmse_on_all_rows, rel=1e-12)


def test_validation_rows_stop_fit_without_refit():
    model = train_without_preset(make_noisy_frame(800), valid=make_noisy_frame(500, seed=1))
    assert "search" not in model.summary
    assert model.n_rounds == model.best_round + model.options["early_stopping"]


def test_unique_id_column_does_not_change_predictions(model):
    frame = make_noisy_frame(800)
    frame.insert(0, "id", [f"row {i}" for i in range(800)])
    pd.testing.assert_series_equal(train_without_preset(frame).predict(frame), model.predict(frame), check_exact=True)


@pytest.mark.parametrize("n_rows", [20, 300])
def test_tiny_data_with_rare_class_trains(n_rows):
    frame = make_noisy_frame(n_rows).assign(y=lambda frame: np.where(frame["a"] > 0, "up", "down"))
    frame.loc[:1, "y"] = "rare"
    model = train_without_preset(frame)
    assert model.classes == ["down", "rare", "up"]
    assert (model.predict(frame) == frame["y"])[2:].mean() > 0.9


@pytest.mark.parametrize("holdout_option", [{"test_group": "kind"}, {"test_latest": "f"}], ids=str)
def test_unused_holdout_option_is_reported(holdout_option):
    with pytest.raises(dgbt.Error, match="has no effect"):
        train_without_preset(make_noisy_frame(400), n_estimators=3, **holdout_option)
    assert "No rows were held out" in train_without_preset(make_noisy_frame(100), **holdout_option).describe()
    refitted = train_without_preset(make_noisy_frame(400), learning_rate=0.5, **holdout_option)
    assert "No rows were held out" not in refitted.describe()
    assert train_without_preset(make_noisy_frame(400), **refitted.options).digest == refitted.digest


def test_fit_logs_stages_automatic_options_and_outcome(caplog):
    with caplog.at_level(logging.DEBUG, "dgbt"):
        model = train_without_preset(make_noisy_frame(100))
    for expected in ("Scanning the data", "Binning 100 rows", str(model.summary["automatic"]), "Completed 100 rounds"):
        assert expected in caplog.text
