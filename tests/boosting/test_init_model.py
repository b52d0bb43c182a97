"""Continuing training from `init_model`."""

import numpy as np
import pytest

import dgbt
from tests.helpers.training import make_frame, predict_raw, train_model


@pytest.mark.parametrize(
    ("problem", "options"),
    [
        ("binary", {}),
        ("multiclass", {"subsample": 0.6, "max_features": 2, "feature_sampling": "node", "max_depth": 2}),
        ("huber", {"preset": "knime", "bootstrap": True, "missing": "surrogate", "max_depth": 2}),
        ("tweedie", {"offset": "offset", "row_sampling": "gradient", "subsample": 0.5}),
    ],
)
def test_continued_training_equals_uninterrupted_training(problem, options, tmp_path):
    frame = make_frame(problem, missing_fraction=0.1, n_levels=5).assign(offset=np.linspace(-1, 1, 300))
    train_model(frame, problem, n_estimators=50, **options).save(tmp_path / "half.json")

    continued = train_model(frame, init_model=tmp_path / "half.json", n_estimators=50, **options)

    uninterrupted = train_model(frame, problem, n_estimators=100, **options)
    assert continued.digest == uninterrupted.digest
    assert continued.history.drop(columns="seconds").equals(uninterrupted.history.drop(columns="seconds"))


def test_continuing_on_new_data_keeps_rounds_and_learns_new_levels():
    old_frame = make_frame(n_levels=3, missing_fraction=0.1)
    new_frame = make_frame(seed=1, n_levels=9, n_values=20)
    new_frame["kind"] = new_frame.kind.replace("z", "a").replace("u", "b")
    init_model = train_model(old_frame, "quantile", alpha=0.8)

    continued = train_model(
        new_frame[new_frame.columns[::-1]], init_model=init_model, n_estimators=20, min_samples_leaf=5
    )

    assert (continued.options["loss"], continued.options["alpha"], continued.n_rounds) == ("quantile", 0.8, 25)
    assert all(
        (predict_raw(continued, rows, 5) == predict_raw(init_model, rows)).all() for rows in (old_frame, new_frame)
    )
    expected_deviance = dgbt.evaluate(continued, new_frame, progress=False)["deviance"]
    assert continued.history.train_deviance.iloc[-1] == pytest.approx(expected_deviance)
    new_level_scores = predict_raw(continued, new_frame.assign(kind="b"))
    assert new_level_scores.tolist() != predict_raw(continued, new_frame.assign(kind="never seen")).tolist()


def test_continuing_starts_at_best_round():
    init_model = train_model(make_frame(), n_estimators=20, learning_rate=0.5, min_samples_leaf=1, test_fraction=0.3)
    assert train_model(make_frame(), init_model=init_model).n_rounds == init_model.best_round + 5 < 25
