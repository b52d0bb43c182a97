"""The values of the presets, and how a user's options combine with them."""

import numpy as np
import pytest

import dgbt
from tests.helpers.training import get_leaves, get_splits, make_frame, train_model

COMMON = {"learning_rate": 0.1, "init": "prior", "midpoint": True, "nominal_splits": "binary", "missing": "direction"}
COMMON |= {"max_bins": 255, "subsample": 1, "max_features": None, "test_fraction": None, "early_stopping": None}
TREEBOOST = {"split_gain": "friedman", "min_samples_leaf": 1, "l2_regularization": 0}
PLAIN = {"split_gain": "newton", "n_estimators": 100, "max_depth": 6, "min_samples_leaf": 20, "l2_regularization": 1}
KNIME = TREEBOOST | {"n_estimators": 100, "max_depth": 4}
STATISTICA = TREEBOOST | {
    "n_estimators": 200,
    "max_depth": None,
    "max_nodes": 3,
    "subsample": 0.5,
    "test_fraction": 0.3,
}


@pytest.mark.parametrize(
    ("preset", "problem", "preset_values"),
    [
        ("plain", "binary", PLAIN | {"loss": "log_loss"}),
        ("plain", "squared_error", PLAIN | {"loss": "squared_error"}),
        ("knime", "binary", KNIME | {"init": "zero"}),
        ("knime", "squared_error", KNIME | {"loss": "huber", "alpha": 0.95}),
        ("statistica", "binary", STATISTICA | {"metric": "misclassification_rate"}),
        ("statistica", "squared_error", STATISTICA | {"loss": "squared_error", "metric": "rmse"}),
    ],
)
def test_preset_equals_its_documented_values(preset, problem, preset_values):
    frame = make_frame(problem, 100, n_levels=3)
    expected = COMMON | preset_values

    model = dgbt.train(frame, "y", preset=preset, progress=False)

    assert {name: model.options[name] for name in expected} == expected
    assert model.n_rounds == expected["n_estimators"]
    assert train_model(frame, **expected).digest == model.digest


def test_explicit_options_override_preset():
    frame = make_frame()
    assert get_splits(train_model(frame, preset="statistica", max_depth=3)).depth.max() == 2
    assert len(get_leaves(train_model(frame, preset="knime", max_leaves=40, n_estimators=1))) == 40
    assert train_model(frame, preset="knime", loss="quantile").options["alpha"] == 0.5
    assert train_model(frame, preset="knime", alpha=0.5).options["loss"] == "huber"
    assert train_model(frame, preset="statistica", valid=frame[:9]).summary["n_train"] == 300
    assert "test_rmse" not in train_model(frame, preset="statistica", test_fraction=0).history


@pytest.mark.parametrize("problem", ["quantile", "multiclass"])
def test_stored_options_reproduce_model(problem):
    model = train_model(make_frame(problem), problem, preset="statistica", seed=None, max_features="sqrt")
    assert dgbt.train(make_frame(problem), "y", progress=False, **model.options).digest == model.digest


def test_huge_limits_do_not_overflow():
    frame, huge = make_frame(), 10**30
    assert (
        train_model(frame, max_depth=huge, max_leaves=huge, max_nodes=huge).digest
        == train_model(frame, max_depth=None).digest
    )
    assert len(get_splits(train_model(frame, min_samples_leaf=huge, min_samples_split=huge))) == 0


@pytest.mark.parametrize("n_features", [1, 2])
def test_numpy_scalars_equal_python_scalars(n_features):
    numpy_options = {
        "max_depth": np.int64(2),
        "max_features": np.int64(n_features),
        "subsample": np.float32(0.5),
        "seed": np.uint8(3),
    }
    python_options = {name: value.item() for name, value in numpy_options.items()}
    assert (
        train_model(make_frame(), **numpy_options, monotone={"a": np.int64(1)}).digest
        == train_model(make_frame(), **python_options, monotone={"a": 1}).digest
    )
