"""`dgbt.permutation_importance` against in-memory permutations of entire columns."""

import numpy as np
import pandas as pd
import pytest

import dgbt
from dgbt.api import permutation_importance as permutation_module

N_ROWS = 6000


@pytest.fixture(scope="module")
def frame():
    """Rows sorted by the most important feature, so that a shuffle within each batch would understate it."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.sort(rng.normal(size=N_ROWS)), "town": rng.choice(["a", "b"], N_ROWS), "constant": 1})
    frame["count"] = pd.array(rng.integers(3, size=N_ROWS), "Int64")
    frame.loc[N_ROWS // 2 :: 3, "count"] = None  # only some batches have missing values
    frame["bits"] = list(rng.random((N_ROWS, 4)) < 0.5)
    frame["y"] = 2 * frame.x + (frame.town == "a") + frame["count"].isna() + frame.bits.map(lambda bits: bits[2] / 2)
    frame.loc[::50, "y"] = None
    return frame


@pytest.fixture(scope="module")
def model(frame):
    return dgbt.train(frame, "y", preset="plain", n_estimators=15, learning_rate=0.4, max_depth=3, progress=False)


@pytest.fixture(scope="module")
def sorted_directory(frame, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sorted")
    for start in range(0, N_ROWS, 500):
        frame[start : start + 500].to_parquet(directory / f"{start:04}.parquet", row_group_size=130)
    return directory


def compute_reference_change(model, frame, column, metric):
    """Return the mean change of `metric` over four permutations of `column`."""
    frame = frame.dropna(subset=model.schema.target)
    rng = np.random.default_rng(1)
    shuffled_values = []
    for _ in range(4):
        shuffled_frame = frame.assign(**{column: frame[column].array.take(rng.permutation(len(frame)))})
        shuffled_values.append(dgbt.evaluate(model, shuffled_frame, progress=False)[metric])
    return np.mean(shuffled_values) - dgbt.evaluate(model, frame, progress=False)[metric]


@pytest.mark.parametrize("max_donors", [N_ROWS, 1500])
def test_importance_on_sorted_files_matches_reference(frame, model, sorted_directory, monkeypatch, max_donors):
    monkeypatch.setattr(permutation_module, "_MAX_DONORS", max_donors)
    expected = {column: compute_reference_change(model, frame, column, "rmse") for column in frame.columns.drop("y")}

    result = dgbt.permutation_importance(model, sorted_directory, threads=3, progress=False)

    assert dict(result.importance) == pytest.approx(expected, rel=0.06)
    assert list(result.index[[0, -1]]) == ["x", "constant"]
    assert result.equals(dgbt.permutation_importance(model, frame, threads=1, progress=False))


def test_importance_depends_on_seed_but_not_on_other_features(frame, model):
    def compute_town_importance(**options):
        return dgbt.permutation_importance(model, frame, repeats=2, progress=False, **options).importance["town"]

    default_importance = compute_town_importance()
    assert compute_town_importance(features=["town"]) == default_importance
    assert compute_town_importance(seed=1) != default_importance


def test_auc_decrease_gives_positive_importance(frame):
    frame = frame.assign(y=pd.qcut(frame.y, 3, ["low", "middle", "high"]))
    model = dgbt.train(frame, "y", preset="plain", n_estimators=3, metric="auc", progress=False)
    result = dgbt.permutation_importance(model, frame, repeats=3, progress=False)
    assert result.importance["x"] == pytest.approx(-compute_reference_change(model, frame, "x", "auc"), rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"metric": "auc"}, "Choose from rmse"), ({"features": ["towm"]}, "'town'"), ({"repeats": 0}, "repeats=0")],
)
def test_invalid_option_is_rejected_before_reading_data(model, options, message):
    with pytest.raises(dgbt.Error, match=message):
        dgbt.permutation_importance(model, "nonexistent", **options)
