"""The scikit-learn estimators: conformance, input handling, and agreement with `dgbt.train`."""

import inspect
import pickle
import subprocess
import sys
from dataclasses import fields

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import dgbt
from dgbt import GBTClassifier, GBTRegressor
from dgbt.estimators.parameters import EstimatorParameters
from dgbt.options import TrainOptions
from dgbt.options.presets import PRESETS
from tests.helpers.clusters import start_local_cluster

FAST_OPTIONS = {"preset": "plain", "n_estimators": 5, "max_depth": 3}
# scikit-learn's own HistGradientBoosting estimators fail this check too.
EXPECTED_FAILED_CHECKS = {"check_sample_weight_equivalence_on_dense_data": "leaf sizes count rows"}


@parametrize_with_checks(
    [
        estimator_class(n_estimators=10, learning_rate=0.5, min_samples_leaf=2)
        for estimator_class in (GBTClassifier, GBTRegressor)
    ],
    expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS,
)
@pytest.mark.filterwarnings("ignore:alpha=0.01 has no effect")
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def regression_data():
    """Return `X`, `y` and `sample_weight`. `X` has a numeric column with missing values, and a text column."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=600), "town": rng.choice(["x", "y", "z"], 600)})
    value = (X.a + (X.town == "y") + rng.normal(size=600) / 3).rename("value")
    return X.assign(a=X.a.mask(X.index % 9 == 0)), value, pd.Series(rng.uniform(0.5, 2, 600))


def test_parameters_match_options():
    defaults = {field.name: field.default for field in fields(EstimatorParameters)}
    assert defaults.keys() == TrainOptions.model_fields.keys() - {"task", "valid", "filters", "storage_options"}
    preset_values = [
        values for preset in PRESETS.values() for values in (preset.values, *preset.values_by_task.values())
    ]
    set_by_presets = {name for values in preset_values for name in values} - {"loss", "metric"}
    for name, default in defaults.items():
        if default != "auto" and name != "progress":
            assert default == TrainOptions.model_fields[name].default, name
            assert name not in set_by_presets, name
    for estimator_class in (GBTClassifier, GBTRegressor):
        assert inspect.signature(estimator_class).parameters.keys() == defaults.keys()
        assert all(TrainOptions.model_fields[name].description in estimator_class.__doc__ for name in defaults)


@pytest.mark.parametrize(
    "options", [{"n_estimators": 5}, {"preset": "knime", "n_estimators": 3, "max_depth": None, "alpha": 0.8}]
)
def test_default_parameters_are_not_passed_to_train(regression_data, options):
    X, y, _ = regression_data
    expected = dgbt.train(X.join(y), "value", progress=False, **options)
    model = GBTRegressor(**options).fit(X, y).model_
    assert (model.digest, model.options) == (expected.digest, expected.options)


def test_weights_and_validation_rows_match_train(regression_data):
    X, y, sample_weight = regression_data
    frame = X.assign(value=y, sample_weight=sample_weight)
    valid = frame[400:].assign(sample_weight=1.0)
    expected = dgbt.train(frame[:400], "value", weight="sample_weight", valid=valid, progress=False, **FAST_OPTIONS)
    y_with_reversed_index = y[:400].set_axis(range(400, 0, -1))  # rows are matched by position
    estimator = GBTRegressor(**FAST_OPTIONS)
    model = estimator.fit(X[:400], y_with_reversed_index, sample_weight[:400], X_val=X[400:], y_val=y[400:]).model_
    assert model.digest == expected.digest
    assert model.history.test_rmse.equals(expected.history.test_rmse)


def test_frames_are_matched_by_name_and_not_modified(regression_data):
    X, y, _ = regression_data
    X = X.assign(y=0, sample_weight=np.arange(600))
    original, labels = X.copy(), np.where(y > 0.3, "high", "low")
    fitted = GBTClassifier(**FAST_OPTIONS).fit(X, labels, np.ones(600))
    assert X.equals(original)
    assert fitted.model_.feature_names == list(fitted.feature_names_in_) == list(X)
    assert list(fitted.classes_) == ["high", "low"]
    np.testing.assert_array_equal(fitted.predict_proba(X.iloc[:, ::-1]), fitted.predict_proba(X))
    np.testing.assert_array_equal(fitted.predict(pl.from_pandas(X)), fitted.predict(X))
    assert fitted.feature_importances_.argmax() == 0
    assert fitted.feature_importances_.sum() == pytest.approx(1)
    with pytest.raises(dgbt.Error, match="'town'"):
        fitted.predict(X.drop(columns="town"))


@pytest.mark.parametrize(
    ("dtype", "classes"), [("boolean", [False, True]), ("Int64", [0, 1]), ("category", [False, True])]
)
def test_label_dtype_is_preserved(regression_data, dtype, classes):
    X, y, _ = regression_data
    fitted = GBTClassifier(**FAST_OPTIONS).fit(X, (y > 0).astype(dtype))
    assert fitted.classes_.tolist() == classes
    assert fitted.classes_.dtype == fitted.predict(X).dtype == np.array(classes).dtype


def test_array_columns_are_named_by_index(regression_data):
    X, y, _ = regression_data
    array = np.column_stack([X.a, X.town.map("xyz".index)])
    fitted = GBTRegressor(nominal=["x1"], **FAST_OPTIONS).fit(array, y)
    np.testing.assert_array_equal(fitted.predict(array), GBTRegressor(**FAST_OPTIONS).fit(X, y).predict(X))
    dask_X, dask_y = da.from_array(array, (250, 1)), da.from_array(y.values, 250)
    fitted_on_dask = GBTRegressor(nominal=["x1"], **FAST_OPTIONS).fit(dask_X, dask_y)
    np.testing.assert_array_equal(fitted_on_dask.predict(array), fitted.predict(array))


@pytest.mark.parametrize("estimator_class", [GBTClassifier, GBTRegressor])
def test_dask_frames_give_same_model_without_compute(regression_data, estimator_class, tmp_path, monkeypatch):
    X, y, sample_weight = regression_data
    y = y > 0.3 if estimator_class is GBTClassifier else y
    for start in (0, 200, 400):  # each partition's index starts at 0
        X.assign(value=y, w=sample_weight)[start : start + 200].to_parquet(tmp_path / f"{start}.parquet", index=False)
    dask_frame, dask_weights = dd.read_parquet(tmp_path), dd.read_parquet(tmp_path, columns=["w"]).w
    expected = estimator_class(**FAST_OPTIONS).fit(X, y, sample_weight)
    with monkeypatch.context() as patch:
        for collection in (dd.DataFrame, dd.Series):
            patch.setattr(collection, "compute", None)
        fitted = estimator_class(**FAST_OPTIONS).fit(dask_frame[list(X)], dask_frame.value, dask_weights)
        predictions = fitted.predict(dask_frame)
        assert fitted.score(dask_frame, dask_frame.value, dask_weights) == pytest.approx(
            expected.score(X, y, sample_weight)
        )
    assert fitted.model_.digest == expected.model_.digest
    np.testing.assert_array_equal(predictions.compute(), expected.predict(X))
    with pytest.raises(dgbt.Error, match="3 partitions"):
        estimator_class(**FAST_OPTIONS).fit(dask_frame[list(X)], y)


def test_shuffled_dask_rows_remain_aligned():
    x = np.arange(4000) % 7
    dask_frame = dd.from_pandas(pd.DataFrame({"x": x, "y": x * 1.0, "key": np.arange(4000) % 11}), 8).shuffle("key")
    fitted = GBTRegressor(preset="plain", n_estimators=1, learning_rate=1).fit(dask_frame[["x"]], dask_frame.y)
    assert fitted.score(dask_frame[["x"]], dask_frame.y) > 0.999


def test_pipeline_supports_grid_search_and_pickle(regression_data):
    X, y, _ = regression_data
    pipeline = make_pipeline(StandardScaler(), GBTClassifier(**FAST_OPTIONS))
    search = GridSearchCV(pipeline, {"gbtclassifier__learning_rate": [1e-4, 0.3]}, cv=2, scoring="neg_log_loss")
    search.fit(X[["a"]], y > 0.3)
    assert search.best_params_ == {"gbtclassifier__learning_rate": 0.3}
    unpickled = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(unpickled.predict_proba(X[["a"]]), search.predict_proba(X[["a"]]))


def test_estimator_with_client_supports_clone_and_pickle():
    with start_local_cluster(0) as cluster, cluster.get_client() as client:
        estimator = GBTRegressor(client=client, max_depth=2)
        assert clone(estimator).get_params() == estimator.get_params()
        assert pickle.loads(pickle.dumps(estimator)).client == cluster.scheduler_address
        assert estimator.client is client


def test_invalid_arguments_are_reported(regression_data):
    X, y, sample_weight = regression_data
    with pytest.raises(dgbt.Error, match="learning_rate=-1"):
        GBTRegressor(learning_rate=-1).fit(X, y)
    with pytest.raises(dgbt.Error, match="not both"):
        GBTRegressor(weight="a").fit(X, y, sample_weight)
    with pytest.raises(dgbt.Error, match="require X_val"):
        GBTRegressor().fit(X, y, y_val=y)
    with pytest.raises(dgbt.Error, match=r"600 rows, but y_val has the shape \(5,\)"):
        GBTRegressor().fit(X, y, X_val=X, y_val=y[:5])
    with pytest.raises(dgbt.Error, match="column's name"):
        GBTRegressor().fit(X, "a")
    with pytest.raises(dgbt.Error, match="Parquet paths"):
        GBTRegressor().fit("lake/", y)
    with pytest.warns(UserWarning, match="alpha=0.5 has no effect"):
        GBTRegressor(alpha=0.5, **FAST_OPTIONS).fit(X, y)


def test_missing_scikit_learn_error_gives_install_command():
    script = "import sys; sys.modules['sklearn'] = None; import dgbt; dgbt.GBTRegressor"
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "pip install --upgrade scikit-learn" in stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("name", "hint"),
    [("random_state", "called 'seed'"), ("max_dept", "mean 'max_depth'"), ("eval_set", "X_val"), ("task", "implies")],
)
def test_unknown_parameter_error_has_hint(name, hint):
    for set_parameters in (GBTClassifier, GBTRegressor().set_params):
        with pytest.raises(dgbt.Error, match=f"Unknown parameter '{name}'.*{hint}"):
            set_parameters(**{name: 1})


def test_estimator_passed_as_model_error_has_hint(regression_data):
    X, y, _ = regression_data
    with pytest.raises(dgbt.Error, match="pass its model_"):
        dgbt.evaluate(GBTRegressor(**FAST_OPTIONS).fit(X, y), X.assign(value=y))
