"""Options that are invalid, conflict or would have no effect raise an error that names them."""

import numpy as np
import pytest

import dgbt
from dgbt.errors import OptionError
from tests.helpers.training import make_frame, train_model

INVALID_VALUES = {
    "preset": ["fast"],
    "task": ["ranking"],
    "loss": ["l2", 3, object],
    "n_estimators": [0, 2.5, True, None],
    "learning_rate": [0, np.nan, np.inf],
    "max_depth": [0, -1],
    "max_leaves": [1],
    "max_nodes": [2],
    "max_bins": [1, 65_536],
    "min_samples_split": [1, 0.1],
    "min_samples_leaf": [0],
    "l2_regularization": [-1],
    "subsample": [0, 1.1],
    "max_features": [0, 0.0, 1.5, True, "log2"],
    "test_fraction": [1, -0.1],
    "class_weight": ["auto", {0: -1}],
    "monotone": [{"a": 2}, [1, 0]],
    "interactions": [["a", "b"]],
    "feature_regex": ["("],
    "metric": ["accuracy"],
    "callbacks": [[1]],
    "time_limit": [0],
    "memory_limit": ["plenty"],
}
INVALID_OPTIONS = [{name: value} for name, values in INVALID_VALUES.items() for value in values]
CONFLICTING_OPTIONS = [
    {"missing": "surrogate", "nominal_splits": "multiway"},
    {"row_sampling": "gradient", "bootstrap": True},
    {"loss": "poisson", "task": "classification"},
    {"metric": "auc", "task": "regression"},
    {"metric": "rmse", "loss": "log_loss"},
    {"class_weight": "balanced", "loss": "huber"},
    {"alpha": 1, "loss": "quantile"},
    {"alpha": 1.5, "loss": "quantile"},
    {"alpha": 1.5, "loss": "huber"},
    {"alpha": 1.5, "preset": "knime"},
    {"valid": "other.parquet", "test_fraction": 0.2},
    {"test_group": "a", "test_latest": "b", "test_fraction": 0.2},
    {"init": "zero", "init_model": "model.json"},
]
INEFFECTIVE_OPTIONS = [
    {"alpha": 0.5},
    {"power": 1.5, "loss": "poisson"},
    {"sample_column": "a"},
    {"analysis_code": 1},
    {"early_stopping": 3},
    {"feature_sampling": "node"},
    {"test_latest": "a"},
    {"test_group": "a", "valid": "other.parquet"},
    {"l2_regularization": 5, "preset": "knime", "loss": "huber"},
    {"l1_regularization": 5, "split_gain": "friedman", "loss": "quantile"},
]


@pytest.mark.parametrize("options", [*INVALID_OPTIONS, *CONFLICTING_OPTIONS, *INEFFECTIVE_OPTIONS], ids=str)
def test_invalid_options_raise_before_data_is_read(options, tmp_path):
    with pytest.raises(OptionError, match=next(iter(options))):
        train_model(tmp_path / "absent.parquet", **options)


@pytest.mark.parametrize(
    ("unknown_name", "suggestion"),
    [("max_dept", "max_depth"), ("num_leaves", "max_leaves"), ("eta", "learning_rate"), ("random_state", "seed")],
)
def test_unknown_option_error_suggests_name(unknown_name, suggestion):
    with pytest.raises(OptionError, match=f"'{unknown_name}'.*'{suggestion}'"):
        train_model("absent.parquet", **{unknown_name: 1})


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        ("squared_error", {"monotone": {"kind": 1}}, "monotone names 'kind'"),
        ("squared_error", {"monotone": {"a": 1}, "exclude": ["a"]}, "monotone names 'a'"),
        ("squared_error", {"interactions": [["a", "kinds"]]}, "'kinds'.*Did you mean 'kind'"),
        ("squared_error", {"metric": "auc"}, "metric='auc'"),
        ("squared_error", {"class_weight": "balanced"}, "class_weight"),
        ("binary", {"class_weight": {2: 1}}, "class_weight names 2"),
        ("binary", {"preset": "knime", "alpha": 0.9}, "alpha"),
        ("multiclass", {"task": "classification", "monotone": {"a": 1}}, "monotone"),
        ("multiclass", {"task": "classification", "offset": "c"}, "offset"),
        ("multiclass", {}, "ambiguous"),
    ],
)
def test_options_incompatible_with_data_raise(problem, options, message):
    with pytest.raises(dgbt.Error, match=message):
        train_model(make_frame(problem, 60, n_levels=3), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "gamma"}, "link"),
        ({"task": "classification"}, "task"),
        ({"exclude": ["a"]}, "'a'"),
        ({"offset": "c"}, "'c'"),
    ],
)
def test_options_incompatible_with_init_model_raise(options, message):
    with pytest.raises(dgbt.Error, match=message):
        train_model(make_frame("gamma"), init_model=train_model(make_frame("gamma")), **options)
